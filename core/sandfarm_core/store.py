"""The farm's records in Redis.

Every change to a record is one Lua action, which checks the old state, writes the
new one, indexes it, logs it and publishes it. All keys begin with `sf:`. KIND is `sandbox`, `operation`,
`evaluation` or `task`. A task that is a shard is only stored: it is not listed or logged, and goes with its evaluation.

    KIND:ID                        string  the record, until retention ends
    sandbox-env:ID                 string  its environment, until it runs
    operation-log:ID               list    each version of one that release 0.1 has saved, for an hour after the last
    project:P:seq                  string  the project's change counter
    project:P:events               stream  the latest changes, with that counter as id
    project:P:KIND:all, :open      zset    ids by the counter at creation; `open` only until they end
    project:P:queue                zset    sandboxes that wait for room, by the counter at creation
    project:P:idempotency:HASH     string  the request's fingerprint and its operation, for a day
    project:P:tasks                zset    tasks that wait for room, by priority and then age
    project:P:problem-set:ID       string  the record, until it has gone unused for the retention time
    snapshot:ID                    string  the record, until it is deleted; it is listed, but not logged
    project:P:snapshot-names       hash    name to id
    saved-users                    hash    a saved state's id to the number of records that hold it
    waiting:ID                     list    sandboxes that wait for this fork or build
    outcome:ID                     string  how that build ended, for minutes
    idle                           zset    sandboxes by the time at which they count as idle
    problem-sets                   zset    those keys, by their last use
    task-projects                  zset    projects with waiting tasks, by their last turn
    tasks-running                  hash    project to its number of placed tasks
    tasks-due, task-deadlines      zset    tasks by the time at which they count as lost, or have taken too long
    host:H:tasks                   hash    those that hold a reservation there, to their epoch
    input-users:FOLDER             string  how many stored jobs share that input object
    queued-projects                zset    projects with a queue, by their last turn
    hosts                          hash    id to record
    host:H:starting                string  exists while its worker prepares to offer room
    host:H:sandboxes               set     those that hold a reservation there
    due                            zset    operations by the time at which they count as stalled
    deadlines                      zset    sandboxes by the time at which they must have started, or must end
    ended                          zset    `KIND:ID` by end time, for retention
    templates                      hash    name to record
    reply:CALLER                   string  a worker thread's latest reply, so that it can repeat a call, for a day

Other files list the keys that are theirs alone, as `capacity/hosts.lua` and `sandboxes/checkpoints.lua` do.

The channel `sf:DB:changes` carries `PROJECT ID STATE`, and `sf:DB:room` says that the queue may be able to move.
"""

from sandfarm_core.evaluations.store import Evaluations, ProblemSets
from sandfarm_core.fleet.hosts import Hosts
from sandfarm_core.fleet.kinds import HostKinds
from sandfarm_core.fleet.stats import Stats
from sandfarm_core.operations.events import Events
from sandfarm_core.operations.search import OperationSearch
from sandfarm_core.redis.database import Database
from sandfarm_core.sandboxes.operations import Operations
from sandfarm_core.sandboxes.snapshots import Snapshots
from sandfarm_core.sandboxes.store import Sandboxes
from sandfarm_core.settings import Settings
from sandfarm_core.storage.garbage import Garbage
from sandfarm_core.storage.holds import Holds
from sandfarm_core.tasks.builds import Builds
from sandfarm_core.tasks.store import Tasks
from sandfarm_core.templates.catalog import Templates
from sandfarm_core.tenants.keys import ApiKeys
from sandfarm_core.tenants.ledger import Ledger
from sandfarm_core.tenants.projects import Projects
from sandfarm_core.volumes.store import Volumes
from sandfarm_core.webhooks.store import Webhooks


class Store:
    def __init__(self, settings: Settings, max_connections: int = 32) -> None:
        self.database = Database(settings, max_connections)
        self.sandboxes = Sandboxes(self.database)
        self.operations = Operations(self.database)
        self.operation_search = OperationSearch(self.database)
        self.stats = Stats(self.database)
        self.snapshots = Snapshots(self.database)
        self.volumes = Volumes(self.database)
        self.tasks = Tasks(self.database)
        self.builds = Builds(self.database)
        self.evaluations = Evaluations(self.database)
        self.problem_sets = ProblemSets(self.database)
        self.garbage = Garbage(self.database)
        self.holds = Holds(self.database)
        self.ledger = Ledger(self.database)
        self.hosts = Hosts(self.database)
        self.events = Events(self.database)
        self.projects = Projects(self.database)
        self.host_kinds = HostKinds(self.database, self.hosts, self.projects)
        self.api_keys = ApiKeys(self.database)
        self.webhooks = Webhooks(self.database)
        self.templates = Templates(self.database)
