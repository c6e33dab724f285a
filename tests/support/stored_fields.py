"""Finds the fields in Redis that no Python class declares."""

import json
import re
from functools import cache

from msgspec import inspect

from sandfarm_core.records import ApiKey, ProblemSet, Snapshot, Volume
from sandfarm_core.redis import bookkeeping
from sandfarm_core.templates.builds import AwaitingJob, Tag
from sandfarm_core.templates.store import Cached
from sandfarm_core.tenants.projects import Project
from sandfarm_core.webhooks.store import Webhook

# By a pattern for the keys that Lua writes them to. Those of logged records are also their kinds in a stream.
CLASSES = {
    "sandbox(:.+)?": (bookkeeping.StoredSandbox,),
    "operation(-log)?(:.+)?": (bookkeeping.StoredOperation,),
    "task(:.+)?": (bookkeeping.StoredTask, AwaitingJob),
    "evaluation(:.+)?": (bookkeeping.StoredEvaluation,),
    "snapshot:.+": (Snapshot,),
    "volume:.+": (Volume,),
    "hosts": (bookkeeping.StoredHost,),
    "outcome:.+": (bookkeeping.BuildOutcome,),
    "project:.+:idempotency:.+": (bookkeeping.IdempotentRequest,),
    "project:.+:problem-set:.+": (ProblemSet,),
    "tags:.+|standing-pools": (Tag,),
    "build-cache": (Cached,),
    "projects": (Project,),
    "project:.+:webhooks": (Webhook,),
    "api-keys": (ApiKey,),
}


def undeclared_fields(redis):
    """Also those of the earlier versions of records, which are in the events."""
    found = set()
    for name, text in _stored_texts(redis):
        for classes in (classes for pattern, classes in CLASSES.items() if re.fullmatch(pattern, name)):
            found.update(_undeclared(json.loads(text), _fields_of(classes), name.partition(":")[0]))
    return found


def _stored_texts(redis):
    for key in redis.keys("sf:*"):
        name = key.decode().removeprefix("sf:")
        if name.endswith(":events"):
            yield from ((kind.decode(), text) for _, entry in redis.xrange(key) for kind, text in entry.items())
        elif any(re.fullmatch(pattern, name) for pattern in CLASSES):
            read = {b"hash": redis.hvals, b"list": lambda key: redis.lrange(key, 0, -1)}.get(
                redis.type(key), redis.mget
            )
            yield from ((name, text) for text in read(key) if text)


@cache
def _fields_of(classes):
    return {field.name: field.type for each in classes for field in inspect.type_info(each).fields}


def _undeclared(record, fields, path):
    for name, value in record.items():
        if name in fields:
            yield from _undeclared_within(value, fields[name], f"{path}.{name}")
        else:
            yield f"{path}.{name}"


def _undeclared_within(value, declared, path):
    match declared, value:
        case inspect.UnionType(), _:
            for choice in declared.types:
                yield from _undeclared_within(value, choice, path)
        case inspect.StructType(), dict():
            yield from _undeclared(value, _fields_of((declared.cls,)), path)
        case inspect.ListType(), list():
            for item in value:
                yield from _undeclared_within(item, declared.item_type, path)
        case inspect.DictType(), dict():
            for item in value.values():
                yield from _undeclared_within(item, declared.value_type, path)
