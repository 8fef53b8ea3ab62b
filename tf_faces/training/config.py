"""Options of every training run. The defaults are those of the shadow removal paper."""

import dataclasses
from pathlib import Path

from tf_faces.options import Options, option
from tf_faces.papers.config import OPTIMIZER_NAMES


@dataclasses.dataclass(frozen=True)
class RunConfig(Options):
    """The task-independent options. Checkpoints store the field names, so they must not change."""

    run_dir: Path = option(Path("runs/default"), "Directory for the models, the checkpoint and the logs.")
    data: tuple[Path, ...] = option((), "Directories of prepared portraits, each sampled equally often.")
    validation: tuple[Path, ...] = option((), "Directories of held-out portraits, used to select the best model.")
    start_from: str | None = option(None, "A model that provides the initial weights.")
    steps: int = option(186_000, "Total number of steps.", minimum=1)
    batch_size: int = option(10, "Images in a step, over all replicas.", minimum=1)
    optimizer: str = option("adam", "The optimizer.", choices=OPTIMIZER_NAMES)
    momentum: float = option(0.0, "The momentum of `sgd`.", minimum=0, maximum=1)
    weight_decay: float = option(0.0, "Each step shrinks the weights by this times the learning rate.", minimum=0)
    learning_rate: float = option(1e-4, "The initial learning rate.", minimum=0)
    decay_after: int = option(0, "Steps before `decay_every` starts to count.", minimum=0)
    decay_every: int = option(20_000, "Steps between decays of the learning rate.", minimum=1)
    decay_factor: float = option(0.9, "The factor applied to the learning rate at each decay.", minimum=0, maximum=1)
    average_over: int = option(0, "Save a moving average of about this many steps' weights; 0 is off.", minimum=0)
    init: str = option("normal", "Initial weights: N(0, 0.02) or Glorot uniform.", choices=("normal", "glorot"))
    precision: str = option("float32", "Keras's dtype policy.", choices=("float32", "mixed_bfloat16", "mixed_float16"))
    sync_batch_norm: bool = option(False, "Compute batch-norm statistics over all replicas.")
    seed: int = option(0, "Seeds the weights and every batch.", minimum=0)
    log_every: int = option(50, "Steps between TensorBoard scalars.", minimum=1)
    save_every: int = option(1000, "Steps between validations and checkpoints.", minimum=1)
    validation_size: int = option(256, "Number of validation examples.", minimum=1)
    threads: int = option(0, "CPU threads for each TensorFlow op; 0 is one for each core.", minimum=0)
    data_threads: int = option(1, "Threads that create batches.", minimum=1)
    data_processes: int = option(0, "Processes that create batches instead of threads, for a GPU.", minimum=0)
    prefetch: int = option(2, "Batches to prefetch, besides one for each thread or process.", minimum=0)
    batch_uses: int = option(1, "Steps that reuse each batch, for when synthesis is slower than a step.", minimum=1)
