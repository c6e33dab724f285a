import pytest

from tests.support.manual import Reader, edited, examples
from tests.support.processes import eventually


@pytest.mark.full
def test_the_examples_of_the_manual_run(project_farm, key, client, receiver, tmp_path):
    (commands,), (program,) = examples(__file__, "sh"), examples(__file__, "python")
    reader, defined = Reader(tmp_path), {}
    reader.connect(project_farm.url, key)
    exec(program, defined)

    printed = reader.run(edited(commands, {"https://hooks.example.com/sandfarm": f"'{receiver.url}'"}))
    client.jobs.cancel(client.jobs.submit("sleep 600").id)

    (secret,) = {word for word in printed.split() if word.startswith("whsec_")}
    (request,) = eventually(lambda: receiver.taken)
    assert defined["read_event"](secret, request.body, dict(request.headers))["type"] == "job.ended"
