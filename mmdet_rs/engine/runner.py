"""mmengine's runner, made safe to stop, to resume and to run on CPUs."""

import copy
import errno
import itertools
import os
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import filelock
import torch
from mmengine.config import Config
from mmengine.dist import broadcast_object_list, is_distributed, master_only
from mmengine.model import MMDistributedDataParallel, revert_sync_batchnorm
from mmengine.registry import RUNNERS
from mmengine.runner import BaseLoop, Runner
from mmengine.runner.checkpoint import load_state_dict
from mmengine.visualization import Visualizer
from torch import nn

from ..common.console import say
from ..common.errors import UserError
from ..common.files import PARTIAL_PREFIX, write_text
from ..common.memory import keep_freed_memory
from ..datasets.selection import reading_once
from ..models.layers.dp_module import DPModule
from .adapt import LOADERS, adapt
from .config_text import RunConfig, plain
from .hooks import bare_model
from .transfer import transfer
from .weights import FORMAT, read_checkpoint, write_checkpoint

_runs = itertools.count(1)


@RUNNERS.register_module()
class RSRunner(Runner):
    """The runner of this package's configs; mmdet's tools pick it up from ``runner_type``.

    It fits the config to its data, locks the run folder, writes checkpoints whole, reads them without running
    code, and trains across CPU processes. A loader's ``num_workers`` may be None, to suit the machine.
    """

    _resume: bool
    _has_loaded: bool
    _load_from: str | None

    @classmethod
    def from_cfg(cls, cfg: Config | dict) -> "RSRunner":
        values = copy.deepcopy(cfg._cfg_dict if isinstance(cfg, Config) else cfg)
        config = RunConfig(values)
        if "card" not in config:
            adapt(config)
        written = copy.deepcopy(config._cfg_dict)
        for name in LOADERS:
            if (loader := config.get(name)) and loader.get("num_workers", 0) is None:
                loader.num_workers = _workers()
                # Training's workers hold the decoded images.
                loader.setdefault("persistent_workers", name == "train_dataloader" and loader.num_workers > 0)
                loader.setdefault("pin_memory", torch.cuda.is_available())
        runner = super().from_cfg(config)
        runner.cfg = RunConfig(written)
        return runner

    def __init__(self, *args: Any, cfg: Config | None = None, **options: Any) -> None:
        # mmengine keeps loggers and message hubs by this name, which it would share among the runs of one second.
        options["experiment_name"] = options.get("experiment_name") or f"run{next(_runs)}"
        # from_cfg's deep copy gives a plain Config back.
        super().__init__(*args, cfg=RunConfig(cfg._cfg_dict) if isinstance(cfg, Config) else cfg, **options)

    def build_visualizer(self, visualizer: Any = None) -> Visualizer:
        if isinstance(visualizer, dict):  # One of the same name would be reused, and write to an earlier run's folder.
            visualizer = {**visualizer, "name": self.experiment_name}
        return super().build_visualizer(visualizer)

    def setup_env(self, env_cfg: dict) -> None:
        if self.launcher == "pytorch" and not torch.cuda.is_available() and not is_distributed():
            torch.distributed.init_process_group("gloo")
        super().setup_env(env_cfg)

    def wrap_model(self, model_wrapper_cfg: dict | None, model: nn.Module) -> nn.Module:
        if self.distributed and not torch.cuda.is_available():
            unused = self.cfg.get("find_unused_parameters", False)
            model = revert_sync_batchnorm(model)
            return MMDistributedDataParallel(module=model, broadcast_buffers=False, find_unused_parameters=unused)
        return super().wrap_model(model_wrapper_cfg, model)

    def dump_config(self) -> None:
        """``train`` writes the config, once the folder is known to be this run's."""

    def train(self) -> nn.Module:
        keep_freed_memory()
        with ExitStack() as stack:
            refusal: list[UserError | None] = [None]
            if self.rank == 0:
                try:
                    self._claim(stack)
                except UserError as error:
                    refusal = [error]
            broadcast_object_list(refusal)
            if refusal[0]:
                raise refusal[0]
            with self._explaining_stops(), reading_once():
                return super().train()

    def _claim(self, stack: ExitStack) -> None:
        folder = Path(self.work_dir)
        try:
            stack.enter_context(filelock.FileLock(folder / ".lock", timeout=0))
        except filelock.Timeout:
            raise UserError(f"{folder}: another run is using this folder; wait for it, or choose another") from None
        if not self._resume:
            check_unused(folder)
        for partial in folder.glob(f"{PARTIAL_PREFIX}*"):
            shutil.rmtree(partial)
        write_text(folder / "config.py", RunConfig({**self.cfg._cfg_dict, "resume": False}).pretty_text)

    @contextmanager
    def _explaining_stops(self) -> Iterator[None]:
        advice = "the same command with --resume continues from the last saved epoch"
        in_main = threading.current_thread() is threading.main_thread()
        previous = signal.signal(signal.SIGTERM, _terminate) if in_main else None
        try:
            yield
        except (KeyboardInterrupt, SystemExit):
            say(f"{self.work_dir}: training stopped; {advice}")
            raise
        except (OSError, RuntimeError, MemoryError) as error:
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise UserError(f"{self.work_dir}: the disk is full; once there is room, {advice}") from error
            if isinstance(error, MemoryError) or any(s in str(error) for s in ("out of memory", "allocate memory")):
                raise UserError(
                    f"{self.work_dir}: training ran out of memory; lower --batch, or else --size"
                ) from error
            raise
        finally:
            if in_main:
                signal.signal(signal.SIGTERM, previous)

    def load_or_resume(self) -> None:
        last = Path(self.work_dir, "last.pth")
        if self._resume and not self._has_loaded and (self._load_from is None or self.cfg.get("fine_tune")):
            # A run that was stopped before its first save starts again.
            self._resume, self._load_from = last.exists(), str(last) if last.exists() else self._load_from
        super().load_or_resume()

    def load_checkpoint(self, filename: str, map_location: Any = "cpu", strict: bool = False, **options: Any) -> dict:
        if "://" in filename:
            return super().load_checkpoint(filename, map_location, strict, **options)
        checkpoint = read_checkpoint(filename)
        checkpoint["meta"].pop("config", None)  # mmengine would run it.
        checkpoint["message_hub"] = {"log_scalars": {}, "runtime_info": {}, "resumed_keys": {}}
        if self._resume and "optimizer" not in checkpoint:
            raise UserError(f"{filename}: holds no optimiser state to resume from; use the run's last.pth")
        self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
        if not self._resume and isinstance(self._train_loop, BaseLoop):
            summary = transfer(checkpoint, bare_model(self), self.train_dataloader.dataset.metainfo.get("classes", ()))
            self.logger.info(f"{filename}: {summary}")
            say(f"{filename}: {summary}")
        else:
            load_state_dict(bare_model(self), checkpoint["state_dict"], strict=True)
            for name, windows in checkpoint.get("pca_windows", {}).items() if self._resume else ():
                self._dp_modules()[name].reopen(windows)
        self._has_loaded = True
        return checkpoint

    def _dp_modules(self) -> dict[str, DPModule]:
        return {name: module for name, module in bare_model(self).named_modules() if isinstance(module, DPModule)}

    @master_only
    def save_checkpoint(
        self,
        out_dir: str,
        filename: str,
        file_client_args: dict | None = None,
        save_optimizer: bool = True,
        save_param_scheduler: bool = True,
        meta: dict | None = None,
        by_epoch: bool = True,
        backend_args: dict | None = None,
    ) -> None:
        meta = {"epoch": self.epoch + by_epoch, "iter": self.iter + (not by_epoch), **(meta or {})}
        config, score = plain(self.cfg), meta.pop("score", None)
        card = {**config["card"], "score": score} if "card" in config else None
        meta.update(
            seed=self.seed,
            cfg=self.cfg.pretty_text,  # for mmdet's DetInferencer
            dataset_meta=plain(getattr(self.train_dataloader.dataset, "metainfo", {})),
            mmdet_rs={"format": FORMAT, "config": config, "card": card},
        )
        state = bare_model(self).state_dict()
        state.update({name: value.cpu() for name, value in state.items()})
        checkpoint: dict = {"meta": meta, "state_dict": state}
        if save_optimizer:
            checkpoint["optimizer"] = self.optim_wrapper.state_dict()
            checkpoint["pca_windows"] = {name: module.open_windows() for name, module in self._dp_modules().items()}
            checkpoint["message_hub"] = {"log_scalars": {}, "runtime_info": {}, "resumed_keys": {}}
            if save_param_scheduler and isinstance(self.param_schedulers, list):
                states = [scheduler.state_dict() for scheduler in self.param_schedulers]
                checkpoint["param_schedulers"] = [
                    {k: dict(v) if isinstance(v, dict) else v for k, v in s.items()} for s in states
                ]
        self.call_hook("before_save_checkpoint", checkpoint=checkpoint)
        write_checkpoint(checkpoint, Path(out_dir, filename))


def check_unused(folder: Path) -> None:
    """Refuse a folder in which a new run would overwrite something. One that never saved weights may be reused."""
    if any(folder.glob("*.pth")):
        raise UserError(f"{folder}: already holds a run; continue it with --resume, or choose another folder")
    taken = [name for name in ("config.py", "metrics.json", "report.html") if (folder / name).exists()]
    if folder.is_file() or (taken and not (taken == ["config.py"] and _is_ours(folder / "config.py"))):
        raise UserError(f"{folder}: a run would overwrite {', '.join(taken) or 'this file'}; choose another folder")


def _is_ours(config: Path) -> bool:
    return config.read_bytes().startswith(RunConfig.HEADER.encode())


def _terminate(number: int, frame: object) -> None:
    raise SystemExit(128 + number)


def _workers() -> int:
    """Loader processes for each training process. On a CPU, they would take cores from the network."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cores //= int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return max(min(cores - 1, 8), 0) if torch.cuda.is_available() else min(cores // 8, 4)
