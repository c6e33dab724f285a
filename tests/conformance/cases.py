"""The requests that a route gets."""

from hypothesis import Phase, given, settings
from schemathesis import GenerationMode

# Schemathesis makes only valid Unicode, and no number that a float cannot hold.
_AWKWARD_JSON = ["\ud800", "\0", 10**400, ["\ud800"], [{"\ud800": "\ud800"}], {"\ud800": "a"}, {"a": "\ud800"}]
_AWKWARD_IN_URLS = [b"\xff", b"a=\xed\xa0\x80", b"\0", b"9" * 400, b"nan"]


def generated(operation, count):
    cases = []
    for mode in GenerationMode:

        @settings(max_examples=count, phases=[Phase.generate])
        @given(operation.as_strategy(mode))
        def collect(case):
            cases.append(case)

        if mode is GenerationMode.POSITIVE or can_be_wrong(operation):
            collect()
    return cases


def can_be_wrong(operation):
    return any([*operation.query, *operation.body])


def at_the_boundaries(operation):
    modes, config = list(GenerationMode), operation.schema.config.generation
    cases = operation.schema.iter_coverage_cases(operation, generation_modes=modes, generation_config=config)
    return [case for case in cases if case.method.upper() == operation.method.upper()]


def good_case(operation, good):
    if not operation.body:
        return operation.Case(path_parameters=good.parts, query=good.query)
    media_type = next(body.media_type for body in operation.body)
    return operation.Case(path_parameters=good.parts, query=good.query, body=good.body, media_type=media_type)


def variants(case, good, dice):
    """Wholly generated requests end at the first unknown id or odd field, so most get real ones for some."""
    parts = {name: getattr(case, name) for name in ("path_parameters", "query", "headers", "body", "media_type")}

    def mostly_good(good_fields, fields):
        if not (isinstance(good_fields, dict) and isinstance(fields, dict)):
            return fields
        return good_fields | dict(dice.sample(sorted(fields.items()), min(len(fields), dice.randint(1, 2))))

    if not good.parts or dice.random() < 0.25:
        yield case
    parts["path_parameters"] = good.parts
    if good.parts:
        yield case.operation.Case(**parts)
    mixed = {"query": mostly_good(good.query, case.query or {}), "body": mostly_good(good.body, case.body)}
    if mixed != {"query": case.query or {}, "body": case.body}:
        yield case.operation.Case(**parts | mixed | {"headers": {}})


def awkward(operation, good, json_body):
    """The good request, each time with one awkward value."""
    for name in good.parts:
        for value in ("%FF", "%00", "9" * 5000):
            yield good_case(operation, good._replace(parts=good.parts | {name: value}))
    for parameter in operation.query:
        for value in _AWKWARD_IN_URLS:
            yield good_case(operation, good._replace(query=good.query | {parameter.name: value}))
    for name in json_body.fields if json_body else []:
        for value in _AWKWARD_JSON:
            yield good_case(operation, good._replace(body=good.body | {name: value}))
