"""Settings, read from `SANDFARM_*` variables. The manual takes each one's description from the string after it."""

import os
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from sandfarm_core.errors import SetupError

PREFIX = "SANDFARM_"
DAY_S = 24 * 3600
BURST_S = 4  # A sandbox that has been idle may use this much of its rates of I/O at once.

Count = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(gt=0)]
# Redis's cjson writes 14 digits, and a time in milliseconds beyond them would come back as a float.
Seconds = Annotated[int, Meta(gt=0, le=10**10)]
Factor = Annotated[float, Meta(gt=0, le=1e9)]
Rate = Annotated[int, Meta(ge=0, le=10**8)]
Address = Annotated[str, Meta(pattern=r"^(.+:\d{1,5})?$")]


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    # Section: Every role
    redis_url: str = ""
    """The farm's Redis, as `redis://:PASSWORD@HOST:PORT/DB`. The password is required. `unix://:PASSWORD@/PATH` is a
    socket, and `rediss://` is TLS, with `?ssl_ca_certs=FILE` for a private authority. For Sentinel, write
    `redis+sentinel://:PASSWORD@HOST:PORT,HOST:PORT/MASTER/DB`."""
    state_dir: str = "/var/lib/sandfarm"
    """The folder of a worker or of the embedded farm, on a file system without `nodev` or `noexec`."""
    object_store: str = ""
    """For the API and the workers: `s3://BUCKET[/PREFIX]`, or an absolute path. Credentials come from boto3's usual
    sources."""
    s3_endpoint: str = ""
    """The URL of an S3 server other than AWS's."""
    secrets_key: str = ""
    """For the API and the workers: the key that encrypts what is saved, stored secrets and the farm's certificate
    authority. No worker starts without it. During a rotation it is a list, of which the first encrypts."""
    log_format: Literal["text", "json"] = "text"
    """`text` or `json`."""
    cpu_sizes: tuple[Positive, ...] = (1, 2, 4, 8, 16, 32)
    """A request for CPUs is rounded up to one of these, so that snapshots and warm pools are shared."""
    memory_sizes_mib: tuple[Positive, ...] = (256, 512, 1024, 2048, 4096, 8192, 16384, 32768)
    """A request for memory is rounded up to one of these."""
    disk_sizes_mib: tuple[Positive, ...] = (256, 1024, 2048, 4096, 8192, 16384, 32768, 65536)
    """A request for a disk or a volume is rounded up to one of these. Disks are sparse, and not reserved."""
    default_cpus: Positive = 1
    """The CPUs of a sandbox for which neither the request nor the template says."""
    default_memory_mib: Positive = 512
    """The memory of such a sandbox."""
    default_disk_mib: Positive = 2048
    """The disk of such a sandbox."""
    default_isolation: Literal["auto", "microvm", "container"] = "auto"
    """The isolation of work that names none. `container` accepts either kind, and `auto` means `microvm` once the farm
    has had such a host."""

    # Section: API
    api_listen: Address = "127.0.0.1:8700"
    """The address on which the API listens."""
    api_processes: Positive = 2
    """The number of the API's processes, which are gunicorn's workers."""
    public_url: str = ""
    """The base of websockets' URLs. By default it is the request's own."""
    signing_key: str = ""
    """The key that signs tokens for sessions and ports, and tickets for gateways."""
    operator_key: str = ""
    """The first API key. It becomes an operator key of the project `default`, unless it has been revoked."""
    metrics_token: str = ""
    """The bearer token of `/metrics`, which is off without one."""
    heartbeat_s: Factor = 15.0
    """The silence after which an event stream or a websocket gets a heartbeat. Clients give up at 120."""
    max_lifetime_s: Seconds = DAY_S
    """The longest lifetime that one create or extension may give a sandbox."""
    queue_timeout_s: Factor = 300.0
    """How long a create may wait for room."""
    port_domain: Annotated[str, Meta(pattern=r"^([a-z0-9-]+(\.[a-z0-9-]+)*(:\d{1,5})?)?$")] = ""
    """A domain with wildcard DNS, under which a sandbox's port is `PORT-SANDBOX.DOMAIN`."""
    run_code_runners: Count = 0
    """The sandboxes that `/run_code` may use, for each API process, project and template. `0` means as many as the
    fleet has CPUs, and 2 at least."""
    run_code_queue_s: Factor = 9.0
    """How long a call of `/run_code` waits for a sandbox. verl gives up 10 seconds after the program's timeouts."""
    run_code_template: str = ""
    """The template of `/run_code`. By default the language decides."""
    e2b_network: tuple[str, ...] = ("internet",)
    """What internet access means for a sandbox that is made through E2B's API, unless its template has a policy: a list
    of profiles and hosts, or `none`."""

    # Section: Scheduler
    host_timeout_s: Factor = 60.0
    """The silence after which a host is given up, and its sandboxes are lost."""
    cloudwatch_namespace: str = ""
    """Where in CloudWatch to publish the metric `Demand`, for auto-scaling."""
    retention_s: Annotated[int, Meta(ge=DAY_S)] = DAY_S
    """How long ended records and their stored objects are kept. It is a day at least, since an idempotency key is
    honoured that long and leads to a record."""
    evaluation_retention_s: Annotated[int, Meta(ge=DAY_S, le=10**10)] = 30 * DAY_S
    """How long ended evaluations are kept with their results, and problem sets after their last use."""

    # Section: Worker
    backend: Literal["firecracker", "container"] = "firecracker"
    """`firecracker` or `container`. The option `--backend` sets it too."""
    public_key: str = ""
    """The key that checks tickets. While the signing key is being replaced it is a list. The API reads it too."""
    host_id: Annotated[str, Meta(pattern=r"^[a-z0-9-]{0,63}$")] = ""
    """The host's name, which must be unique in the fleet. By default one is made, and kept in the state folder."""
    gateway_listen: Address = "127.0.0.1:8701"
    """The address on which the host's gateway listens."""
    gateway_address: Address = ""
    """The address at which the API reaches the gateway, if that is another."""
    gateway_tls: Literal["auto", "on", "off"] = "auto"
    """`on`, `off`, or `auto`, which is on unless the gateway's address is loopback. It needs no certificate from
    you."""
    host_cpus: Count = 0
    """The CPUs that the host offers. `0` means all."""
    host_memory_mib: Count = 0
    """The memory that the host offers. `0` means all but a sixteenth, or all but 512 MiB if that is less."""
    cpu_overcommit: Factor = 8.0
    """How many of sandboxes' CPUs the host takes for each real one. The embedded farm's default is 32."""
    memory_overcommit: Factor = 1.0
    """How many times over the host gives out its memory. The embedded farm's default is 4."""
    batch_overcommit: Factor = 2.0
    """How many CPUs of jobs and shards the host takes for each real one. Raise it for jobs that mostly wait."""
    max_cold_starts: Count = 0
    """How many sandboxes the host starts at once without a warm machine, while the rest wait. `0` means 4 for each CPU,
    and 8 at least."""
    disk_floor_mib: Count = 1024
    """The free space that the host keeps for running sandboxes. `0` turns that guard off."""
    suspend_on_stop: bool = False
    """Whether a worker that is stopped first moves or suspends its sandboxes. It is true in the worker's image."""
    max_processes: Annotated[int, Meta(ge=16)] = 1024
    """The most processes and threads that a sandbox may have."""
    disk_mib_per_s: Rate = 512
    """The rate limit of a sandbox's disk, and of each of its volumes. `0` means none."""
    disk_iops: Rate = 20000
    """The same limit in operations a second."""
    suspended_retention_s: Seconds = 30 * DAY_S
    """How long a suspended sandbox is kept without being woken."""
    pool_size: Count = 2
    """The warm machines for `base`, and for each template and size that was used in the last ten minutes. `0` turns the
    pool off. The lab's default is 1."""
    pool_budget: Count = 16
    """The most warm machines that the host keeps in all."""
    cache_budget_mib: Positive = 32768
    """The room for cached templates and snapshots. What a machine uses is never evicted."""
    build_timeout_s: Positive = 3600
    """How long one build of a template may take."""
    private_registries: tuple[str, ...] = ()
    """The `HOST:PORT` of registries and webhooks' receivers that may be reached on private addresses, with verified
    TLS. The API reads it too."""
    insecure_registries: tuple[str, ...] = ()
    """The `HOST:PORT` of those that may be reached on any address, over plain HTTP or TLS that is not verified. The API
    reads it too."""
    registry_mirrors: tuple[str, ...] = ()
    """Pairs of `REGISTRY=MIRROR`, such as `docker.io=mirror.example.com:5000`. A pull asks the mirror first."""
    metrics_interval_s: Factor = 5.0
    """The time between two samples of a sandbox's usage."""
    egress_open: tuple[str, ...] = ()
    """Private or local ranges that a network policy may allow, such as `10.20.0.0/16,10.0.0.5:8080`."""
    egress_resolvers: tuple[str, ...] = ()
    """The egress proxy's DNS servers, such as `10.0.0.2,10.0.0.3:5353`, in place of the host's `/etc/resolv.conf` and
    `/etc/hosts`. No search domain is used."""
    egress_proxy: str = ""
    """An upstream proxy, as `http://[USER:PASSWORD@]HOST:PORT`. The API reads it too, for webhooks."""
    egress_roots: str = ""
    """A PEM file of roots that the egress proxy and guests trust besides the host's. The API reads it too."""
    egress_max_connections: Positive = 256
    """The most connections that a sandbox may have open at once."""
    egress_mib_per_s: Rate = 128
    """The rate limit of a sandbox's traffic, in each direction. `0` means none."""
    firecracker_dir: str = ""
    """A folder that holds `firecracker` and `jailer`."""
    debian_mirror: str = ""
    """The mirror from which the built-in images are built. By default it is Debian's own.

    Security updates come from the same URL with `-security` added. `URL,SECURITY_URL` names another place for them,
    and `URL,` goes without them.
    """
    time_scale: Factor = 1.0
    """Multiplies the worker's own timeouts, but never a command's, and spaces out its periodic work. The lab's default
    is 10."""
    lab_backend: Literal["firecracker", "container"] = "firecracker"
    """The back end inside the lab. `container` makes it a cgroup v2 host for runc."""
    lab_templates: tuple[str, ...] = ()
    """Built-in templates besides `base`, such as `docker`, to build before the lab boots, since it cannot build any."""

    def __post_init__(self) -> None:
        for name in ("api_listen", "gateway_listen", "gateway_address"):
            if getattr(self, name) and split_address(getattr(self, name))[1] > 65535:
                raise SetupError(f"{variable(name)} has a port above 65535")
        for name, sizes in {
            "cpus": self.cpu_sizes,
            "memory_mib": self.memory_sizes_mib,
            "disk_mib": self.disk_sizes_mib,
        }.items():
            if getattr(self, f"default_{name}") > max(sizes):
                raise SetupError(f"{variable(f'default_{name}')} is above the largest size, {max(sizes)}")

    @property
    def state_path(self) -> Path:
        return Path(self.state_dir).absolute()

    def require(self, *names: str) -> None:
        if missing := [variable(name) for name in names if not getattr(self, name)]:
            raise SetupError(f"set {', '.join(missing)}; `sandfarm serve --help` says how")


def variable(name: str) -> str:
    return PREFIX + name.upper()


def load_settings(environ: Mapping[str, str] = os.environ) -> Settings:
    values = {}
    for field in msgspec.structs.fields(Settings):
        text = environ.get(variable(field.name), "").strip()
        if not text:
            continue
        is_list = typing.get_origin(field.type) is tuple
        value = [item.strip() for item in text.split(",")] if is_list else text
        try:
            values[field.name] = msgspec.convert(value, field.type, strict=False)
        except msgspec.ValidationError as error:
            raise SetupError(f"{variable(field.name)}={text!r} is not valid: {error}") from None
    return Settings(**values)


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)
