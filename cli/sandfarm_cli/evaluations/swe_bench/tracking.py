"""Gets an outcome for each sample: from the logs, from a job that the farm has, or from a new job."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from sandfarm import Client, Evaluation, InvalidRequest, SandfarmError
from sandfarm.jobs.models import Job
from sandfarm_cli.evaluations.swe_bench import runs
from sandfarm_cli.evaluations.swe_bench.assets import AssetError, with_assets
from sandfarm_cli.evaluations.swe_bench.grading import grade
from sandfarm_cli.evaluations.swe_bench.inputs import Sample
from sandfarm_cli.evaluations.swe_bench.job import COMMAND, Settings
from sandfarm_cli.evaluations.swe_bench.logs import InstanceLogs, Outcome
from sandfarm_cli.evaluations.swe_bench.recognition import FORMAT

_POLL_S = 2


class Run:
    def __init__(self, client: Client, run_id: str, root: Path, settings: Settings, samples: Sequence[Sample]) -> None:
        self._client, self._id, self._root, self._settings, self._samples = client, run_id, root, settings, samples
        self._created_at = datetime.now(UTC)
        self._pending: dict[str, Sample] = {}  # by job, oldest first
        self.outcomes: dict[str, Outcome] = {}  # by instance

    def queue(self) -> None:
        jobs = {job.labels.get(runs.INPUTS_LABEL): job for job in runs.jobs_of(self._client, self._id)[::-1]}
        for sample in self._samples:
            logs, fingerprint = self._logs(sample), self._settings.fingerprint(sample)
            earlier = logs.earlier_outcome(fingerprint)
            if earlier and earlier.verdict != "farm_error":
                self.outcomes[sample.id] = earlier
                continue
            logs.clear()
            if not sample.prediction["model_patch"]:  # The harness does not run it either.
                self.outcomes[sample.id] = Outcome("failed", "the patch is empty")
                continue
            job = jobs.get(fingerprint)
            is_of_use = job and job.state in (*runs.OPEN, "succeeded") and not (earlier and earlier.job == job.id)
            try:
                self._pending[self._begin(sample, fingerprint, job if is_of_use else None)] = sample
            except (AssetError, InvalidRequest) as error:
                if isinstance(error, InvalidRequest) and not _is_about_one_instance(error):
                    raise
                self._close(sample, Outcome("farm_error", f"it cannot be queued: {error}"))

    def advance(self, wait_s: float) -> Evaluation:
        """Wait a little, and grade the jobs that have ended."""
        with suppress(SandfarmError):  # It has not ended. Any other error will come again below.
            self._client.jobs.wait(next(iter(self._pending)), timeout=max(wait_s, _POLL_S))
        still_open = {job.id for job in runs.jobs_of(self._client, self._id, *runs.OPEN)}
        for job_id in [job_id for job_id in self._pending if job_id not in still_open]:
            if (job := self._client.jobs.get(job_id)).ended_at:
                sample, timeout_s = self._pending.pop(job_id), self._settings.options["timeout"] or 0
                self._close(sample, grade(self._client, job, sample, self._logs(sample), timeout_s))
        return self.as_evaluation()

    def as_evaluation(self) -> Evaluation:
        """For what shows the progress and the scores of any evaluation."""
        verdicts = Counter[str](outcome.verdict for outcome in self.outcomes.values())
        judged = len(self.outcomes) - verdicts["farm_error"]
        return Evaluation(
            id=self._id,
            state="running" if self._pending else "succeeded",
            template="",
            strict=None,
            samples=len(self._samples),
            judged=judged,
            verdicts=verdicts,
            labels={},
            created_at=self._created_at,
            ended_at=None if self._pending else datetime.now(UTC),
            formats=[FORMAT],
            outcome=None if self._pending else _outcome(judged, len(self._samples)),
        )

    def _begin(self, sample: Sample, fingerprint: str, job: Job | None) -> str:
        text, assets = with_assets(sample.spec)
        patch, test_script = (each.encode(errors="surrogatepass") for each in (sample.prediction["model_patch"], text))
        logs = self._logs(sample)
        logs.folder.mkdir(parents=True, exist_ok=True)
        logs.patch.write_bytes(patch)
        logs.test_script.write_bytes(test_script)
        labels = {runs.RUN_LABEL: self._id, runs.INSTANCE_LABEL: sample.id, runs.INPUTS_LABEL: fingerprint}
        options = self._settings.options_for(sample, patch, test_script, assets, labels)
        return (job or self._client.jobs.submit(COMMAND, **options)).id

    def _close(self, sample: Sample, outcome: Outcome) -> None:
        self._logs(sample).close(self._settings.fingerprint(sample), outcome)
        self.outcomes[sample.id] = outcome

    def _logs(self, sample: Sample) -> InstanceLogs:
        return InstanceLogs(self._root, self._id, sample)


def _is_about_one_instance(error: InvalidRequest) -> bool:
    return error.code == "too_large" or "image" in error.details.get("fields", {})


def _outcome(judged: int, samples: int) -> Literal["ok", "partly_judged", "not_judged"]:
    if judged == samples:
        return "ok"
    return "partly_judged" if judged else "not_judged"
