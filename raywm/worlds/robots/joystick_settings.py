"""The `env.kwargs` of `task: joystick`."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from raywm.settings import Fraction, Settings
from raywm.worlds.robots.robot import RobotSettings

Spread = Annotated[float, Field(ge=0, lt=1)]
Steps = Annotated[int, Field(ge=0, le=1000)]


class TrainingSettings(Settings):
    """What training adds to the judged episodes."""

    timestep: PositiveFloat | None = None
    """Of the physics. Default: half of the time between actions."""
    mass: Spread = 0.2
    """Each body's varies by this share."""
    friction: Spread = 0.4
    """The feet's varies by this share."""
    strength: Spread = 0.15
    """Each motor's stiffness and torque limit vary by this share."""
    damping: Spread = 0.3
    """Each joint's varies by this share."""
    action_delay: Steps = 1
    """Each episode's actions are late by up to this many steps."""
    command_every: PositiveFloat = 2.0
    """The most seconds between commands, and three quarters of it between pushes. Falls come at these."""
    push: NonNegativeFloat | None = None
    """The hardest push, in m/s. Default: from the robot's size."""


class JoystickSettings(RobotSettings):
    task: Literal["joystick"] = "joystick"
    speed: NonNegativeFloat | None = None
    """The fastest command forward or backward, in m/s. Default: from the legs' length, and at most 1."""
    sideways: NonNegativeFloat | None = None
    """The same to each side. Default: up to half of that, or 0 if the feet cannot step aside."""
    turn: NonNegativeFloat = 1.0
    """The fastest turn, in rad/s."""
    command: tuple[float, float, float] | None = None
    """One command for whole episodes, in place of random ones."""
    command_every: PositiveFloat = 5.0
    """Seconds between commands."""
    seconds: PositiveFloat = 20.0
    """The length of an episode."""
    phases: tuple[Fraction, ...] | None = None
    """When in a stride each foot leaves the floor. Default: neighbours take turns."""
    gait_frequency: PositiveFloat | None = None
    """Strides a second. Default: from the legs' length."""
    lift: PositiveFloat | None = None
    """How high a foot swings, in metres."""
    frame_skip: PositiveInt | None = None
    """Physics steps of the file for each action. Default: those that make 50 actions a second."""
    action_range: PositiveFloat = 0.5
    """Radians by which an action of 1 corrects a leg joint's target."""
    history: int = Field(2, ge=1, le=100)
    """The readings and actions that the policy sees, counting the newest."""
    privileged: bool = True
    """Whether the observation has a part for PPO's critic alone."""
    weights: dict[str, float] = {}  # noqa: RUF012
    """Of the reward's terms, by name."""
    sensor_noise: NonNegativeFloat = 1.0
    """A factor on the noise of a cheap IMU and joint encoders."""
    action_delay: Steps = 0
    """Steps before an action takes effect."""
    push: NonNegativeFloat = 0.0
    """Metres a second that a push adds to the trunk, in a random level direction."""
    push_every: PositiveFloat = 3.0
    """Seconds between pushes."""
    training: TrainingSettings | bool = True
    """True is the defaults. With false, training plays the judged episodes, on the file as it is."""
    camera: str | None = None
    """One of the model's cameras, for videos. Default: one that follows the robot."""

    @property
    def training_copy(self) -> TrainingSettings | None:
        return TrainingSettings() if self.training is True else self.training or None
