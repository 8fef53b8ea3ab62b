"""The Keras models and their trainers. Import this module before loading one of them from a `.keras` file."""

# ruff: noqa: E402
from tf_faces.requirements import require_module

require_module("keras", __name__)

from tf_faces.inference.config import CascadeGateConfig, GateConfig, GeneratorConfig
from tf_faces.networks.cascade_gate import CascadeGate
from tf_faces.networks.compact import CompactGenerator
from tf_faces.networks.encoder import Encoded, Encoder
from tf_faces.networks.gate import Gate
from tf_faces.networks.generator import Generator
from tf_faces.networks.landmark_network import LandmarkNetwork
from tf_faces.networks.lighting import LightingNetwork
from tf_faces.networks.plain_compact import PlainCompactGenerator
from tf_faces.networks.presets import from_preset
from tf_faces.networks.refiner import Refiner
from tf_faces.papers.adaptation import AdaptationTrainer, Critic
from tf_faces.papers.config import AdaptationRecipe
from tf_faces.papers.discriminator import Discriminators
from tf_faces.papers.generator import PaperGenerator
from tf_faces.papers.keypoint_network import KeypointNetwork
from tf_faces.training.cascade_gate_task import CascadeGateTrainer
from tf_faces.training.gate_task import GateTrainer
from tf_faces.training.landmark_task import LandmarkTrainer
from tf_faces.training.optimizers import ConvMuon, StepDecay
from tf_faces.training.refiner_task import RefinerTrainer
from tf_faces.training.shadow_dataset import shadow_dataset
from tf_faces.training.shadow_trainer import ShadowTrainer
from tf_faces.training.task_configs import LossRecipe

__all__ = [
    "AdaptationRecipe",
    "AdaptationTrainer",
    "CascadeGate",
    "CascadeGateConfig",
    "CascadeGateTrainer",
    "CompactGenerator",
    "ConvMuon",
    "Critic",
    "Discriminators",
    "Encoded",
    "Encoder",
    "Gate",
    "GateConfig",
    "GateTrainer",
    "Generator",
    "GeneratorConfig",
    "KeypointNetwork",
    "LandmarkNetwork",
    "LandmarkTrainer",
    "LightingNetwork",
    "LossRecipe",
    "PaperGenerator",
    "PlainCompactGenerator",
    "Refiner",
    "RefinerTrainer",
    "ShadowTrainer",
    "StepDecay",
    "from_preset",
    "shadow_dataset",
]
