"""Following a training through its logs: how far it is, and whether it must be stopped."""

from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.backends.fairseq.logs import TrainingLog
from fairseq_caps.experiment.spec import flags
from fairseq_caps.experiment.store.training import Training, log_of_rank

_MAX_LOST_STEPS = 20  # or one in a hundred; fewer are only reported


class TrainingMonitor:
    """Reads what is logged from now on. Under torchrun, each of `ranks` has its own log."""

    def __init__(self, training: Training, ranks: int, *, shares_gpu: bool = False) -> None:
        self._training, self._shares_gpu = training, shares_gpu
        self._logs = [TrainingLog(log_of_rank(training.log, rank)) for rank in range(ranks)]
        for log in self._logs:
            log.forget_attempt()

    def check_memory(self) -> None:
        """Raise an error if running out of memory has ended the training, or spoilt it."""
        for log in self._logs:
            log.catch_up()
            if log.ended_by_memory:
                raise self._failure(log.ended_by_memory, log)
            if log.lost_in_attempt and self._shares_gpu:
                # fairseq drops the batch, and which training that befalls is a matter of chance.
                raise UsageError(
                    f"training {self._training} failed: the GPU that it shares ran out of memory; "
                    f"to resume, give fewer --jobs (log: {log.path})"
                )
            if log.lost_in_attempt > max(_MAX_LOST_STEPS, log.updates // 100):
                raise self._failure(f"memory ran out in {log.lost_in_attempt} steps", log)

    def has_diverged(self) -> bool:
        return any(log.ended_by_nan for log in self._logs)

    def _failure(self, cause: str, log: TrainingLog) -> UsageError:
        config = self._training.config
        cure = f"--max-tokens {config.batch.max_tokens // 2}"
        if "--update-freq" in config.extra_flags:
            cure += f" --update-freq {config.batch.update_freq * 2}"
        return UsageError(
            f"training {self._training} failed: {cause}; to resume, add -- {cure} (log: {log.path})"
        )

    def progress(self) -> tuple[float, str] | None:
        """Give the share that is done, and a line on it; None before the first figures."""
        log = self._logs[0]
        if not log.updates:
            return None
        updates, epochs = (flags.count(self._training.flags, flag) for flag in flags.LENGTH)
        status = f"update {log.updates:,}" + (f"/{updates:,}" if updates else "")
        if log.updates in log.train:
            status += f", loss {log.train[log.updates]:.2f}"
        if earlier := [update for update in log.valid if update <= log.updates]:
            status += f", valid {log.valid[max(earlier)]:.2f}"
        shares = [curve[log.updates] for curve in log.entropy.values() if log.updates in curve]
        if shares:
            ends = dict.fromkeys(f"{share:.2f}" for share in (min(shares), max(shares)))
            status += f", entropy {'-'.join(ends)}"
        return max(updates and log.updates / updates, epochs and log.epochs / epochs), status
