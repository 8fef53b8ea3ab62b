"""The options of LDAN's training. This module does not import Keras."""

import dataclasses

from tf_faces.options import Options, option

OPTIMIZER_NAMES = ("adam", "sgd", "adadelta", "rmsprop", "muon")


@dataclasses.dataclass(frozen=True)
class AdaptationRecipe(Options):
    """How exact synthetic labels and noisy real labels are combined. The defaults are the supplement's for lighting."""

    method: str = option("ldan", "LDAN, or a variant.", choices=("ldan", "model_b", "model_c", "real", "synthetic"))
    first_stage_steps: int = option(10_000, "The number of `ldan`'s steps on synthetic images only.", minimum=0)
    regression: str = option(
        "squared", "The regression loss: the squared L2 distance, or the L2 distance.", choices=("squared", "plain")
    )
    feature_weight: float = option(0.01, "λ, the weight of the feature distance within a synthetic pair.", minimum=0)
    adversarial_weight: float = option(0.01, "μ, the weight of the Wasserstein loss; 0 omits the critic.", minimum=0)
    regressor_steps: int = option(4, "The number of regressor steps after each critic step.", minimum=1)
    critic_learning_rate: float = option(1e-3, "The learning rate of the critic's RMSProp.", minimum=0)
    second_optimizer: str = option("adadelta", "The optimizer of `ldan`'s second stage.", choices=OPTIMIZER_NAMES)
    second_learning_rate: float = option(1.0, "The initial learning rate of `ldan`'s second stage.", minimum=0)

    @property
    def is_adversarial(self) -> bool:
        return self.method not in ("real", "synthetic") and self.adversarial_weight > 0

    def get_stage(self, step: int) -> str:
        """Return the `AdaptationTrainer` stage to run at `step`, which counts from 0."""
        if self.method in ("real", "synthetic"):
            return self.method
        if self.method == "ldan":
            if step < self.first_stage_steps:
                return "synthetic"
            step -= self.first_stage_steps
        if self.is_adversarial and step % (1 + self.regressor_steps) == 0:
            return "critic"
        return "adapt" if self.method == "ldan" else "joint"
