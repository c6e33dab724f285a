import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sandfarm_cli.common import options
from sandfarm_cli.common.connection import connect
from sandfarm_cli.common.messages import fail, say
from sandfarm_cli.common.options import pairs
from sandfarm_cli.common.output import JsonFlag, print_json, print_record, print_result, print_table
from sandfarm_cli.network.policies import POLICY_HELP, parse_policy_option
from sandfarm_cli.templates import registry_auth
from sandfarm_cli.volumes import MountOption, parse_mounts

if TYPE_CHECKING:
    from sandfarm.jobs.models import Artifacts, Job, JobFile

app = typer.Typer(help="Queue commands that each run in a fresh sandbox.", no_args_is_help=True)

JobId = Annotated[str, typer.Argument(metavar="JOB")]


@app.command(context_settings={"allow_interspersed_args": False})
def submit(
    words: options.Words,
    template: options.Template = "base",
    image: options.Image = None,
    network: Annotated[str | None, typer.Option(help=POLICY_HELP)] = None,
    cpus: options.Cpus = None,
    memory_mib: options.Memory = None,
    disk_mib: options.Disk = None,
    isolation: options.Isolation = None,
    volume: MountOption = None,
    env: options.Env = None,
    label: options.Labels = None,
    user: options.User = None,
    cwd: options.Cwd = None,
    file: Annotated[
        list[str] | None, typer.Option(metavar="[PATH=]LOCAL", help="A file to copy in. Repeatable.")
    ] = None,
    stdin: Annotated[typer.FileBinaryRead | None, typer.Option(help="A file, or `-`, as the input.")] = None,
    collect: Annotated[list[str] | None, typer.Option(help="A file or folder to keep. Repeatable.")] = None,
    timeout: Annotated[float | None, typer.Option(help="Seconds that the command may run (300 by default).")] = None,
    priority: Annotated[int, typer.Option(help="-100 to 100; higher goes first.")] = 0,
    deadline: Annotated[float | None, typer.Option(help="Seconds from now by which it must have finished.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Queue a job and print its id."""
    from sandfarm_cli.commands.passthrough import command_line

    job = connect().jobs.submit(
        command_line(words),
        template=template,
        image=image,
        registry_auth=registry_auth() if image else None,
        network=parse_policy_option(network),
        cpus=cpus,
        memory_mib=memory_mib,
        disk_mib=disk_mib,
        isolation=isolation,
        volumes=parse_mounts(volume),
        env=pairs(env),
        labels=pairs(label),
        user=user,
        cwd=cwd,
        files=_read_files(file or []),
        stdin=stdin.read() if stdin else None,
        collect=collect,
        timeout=timeout,
        priority=priority,
        deadline=deadline,
    )
    print_result(job, job.id, as_json)


def _read_files(arguments: list[str]) -> dict[str, "JobFile"]:
    from sandfarm.jobs.models import JobFile

    files = {}
    for argument in arguments:
        path, local = argument.split("=", 1) if "=" in argument else (Path(argument).name, argument)
        if path in files:
            raise typer.BadParameter(f"two files would be {path!r}; name one with PATH=LOCAL")
        files[path] = JobFile(Path(local).read_bytes(), Path(local).stat().st_mode & 0o777)
    return files


@app.command("list")
def list_jobs(
    label: options.Labels = None,
    state: options.States = None,
    outcome: Annotated[
        list[str] | None, typer.Option(help="Only those that went so, such as `error` or `timeout`. Repeatable.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """List jobs, newest first."""
    found = connect().jobs.list(labels=pairs(label), state=state, outcome=outcome)
    rows = found if as_json else map(_flattened, found)
    print_table(rows, "id state outcome exit_code priority attempts created_at labels", as_json)


def _flattened(job: "Job") -> dict[str, object]:
    fields = {name: value for name, value in vars(job).items() if name != "result"}
    return fields | (vars(job.result) if job.result else {"exit_code": None})


def _show(job: "Job", as_json: bool) -> None:
    print_record(job if as_json else _flattened(job), as_json)


@app.command()
def get(job_id: JobId, as_json: JsonFlag = False) -> None:
    """Show a job."""
    _show(connect().jobs.get(job_id), as_json)


@app.command()
def wait(job_id: JobId, as_json: JsonFlag = False) -> None:
    """Wait for a job and show it. Exits with its command's code, 124 after a timeout, or 125 without a result."""
    from sandfarm_cli.commands.passthrough import EXIT_FARM_FAULT, EXIT_TIMEOUT, farm_faults_as_exit_code

    with farm_faults_as_exit_code():
        job = connect().jobs.wait(job_id)
    _show(job, as_json)
    if job.result is None:
        raise typer.Exit(EXIT_FARM_FAULT)
    raise typer.Exit(EXIT_TIMEOUT if job.result.reason == "timeout" else job.result.exit_code)


@app.command()
def logs(
    job_id: JobId,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Print it as it comes, until the job ends.")] = False,
    stderr: Annotated[bool, typer.Option("--stderr", help="The job's stderr, in place of its stdout.")] = False,
) -> None:
    """Print a job's output."""
    jobs = connect().jobs
    for block in jobs.output(job_id, "stderr" if stderr else "stdout", follow=follow):
        sys.stdout.buffer.write(block)
        sys.stdout.buffer.flush()
    job = jobs.get(job_id)
    if job.result is None:
        fail(f"the job failed: {job.error['message']}" if job.error else "the job was canceled")
    if job.result.stderr_truncated if stderr else job.result.stdout_truncated:
        say("the job wrote more than the farm keeps")


@app.command()
def cancel(job_ids: Annotated[list[str], typer.Argument(metavar="JOB...")], as_json: JsonFlag = False) -> None:
    """Cancel jobs."""
    jobs = connect().jobs
    print_table([jobs.cancel(job_id) for job_id in job_ids], "id state", as_json)


@app.command()
def rerun(job_id: JobId, as_json: JsonFlag = False) -> None:
    """Queue a new job that is like this one, and print its id."""
    job = connect().jobs.rerun(job_id)
    print_result(job, job.id, as_json)


@app.command()
def artifacts(job_id: JobId, as_json: JsonFlag = False) -> None:
    """List what was collected from a job."""
    found = connect().jobs.artifacts(job_id)
    if as_json:
        return print_json(found)
    print_table(found.files, "size path", as_json)
    return _report_skipped(found)


def _report_skipped(found: "Artifacts") -> None:
    for path, reason in found.skipped.items():
        say(f"not collected ({reason}): {path}")


@app.command()
def download(
    job_id: JobId,
    paths: Annotated[list[str] | None, typer.Argument(metavar="[PATH]...", help="By default all.")] = None,
    to: Annotated[Path | None, typer.Option(help="The folder; by default one named after the job.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Save a job's artifacts in a folder."""
    jobs = connect().jobs
    if not paths:
        found = jobs.artifacts(job_id)
        _report_skipped(found)
        paths = [artifact.path for artifact in found.files]
    targets = {path: target_within(to or Path(job_id), path) for path in paths}
    if len(set(targets.values())) < len(targets):
        fail("two artifacts would be saved as the same file; download them to different folders")
    for path, target in targets.items():
        data = jobs.artifact(job_id, path)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(data)
    print_table([{"path": path, "saved_as": str(target)} for path, target in targets.items()], "path saved_as", as_json)


def target_within(folder: Path, path: str) -> Path:
    """The job chose the name, and the folder may hold symbolic links."""
    from sandfarm.files.local_folder import is_possible_name

    if not all(is_possible_name(part) for part in path.split("/") if part not in ("", ".", "..")):
        fail(f"the artifact {path!r} has a name that this system does not allow")
    target = (folder / path.removeprefix("~/").lstrip("/")).resolve()
    if folder.resolve() not in target.parents:
        fail(f"the artifact {path!r} would land outside {folder}")
    return target
