import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from raywm.errors import InputError
from raywm.policies.frames import FrameSettings, NotFinitePixels, to_rgb
from raywm.worlds.real.finding_frames import find_frames, frames_note

RNG = np.random.default_rng(0)
COLOUR = RNG.integers(256, size=(16, 16, 3), dtype=np.uint8)
GREYS = RNG.integers(256, size=(4, 16, 16), dtype=np.uint8)
COLOURS = RNG.integers(256, size=(2, 16, 16, 3), dtype=np.uint8)
OPAQUE = np.dstack([COLOUR, np.full((16, 16), 255, np.uint8)])
TABLE = spaces.Box(50, 150, (30, 8))


class Still(gym.Env):
    """Shows one observation for ever."""

    action_space = spaces.Discrete(2)

    def __init__(self, space, observation=None, renders=False):
        self.observation_space = space
        self.observation = space.sample() if observation is None else observation
        self.metadata = {"render_modes": ["rgb_array"] if renders else []}

    def reset(self, *, seed=None, options=None):
        return self.observation, {}

    def step(self, action):
        return self.observation, 0.0, False, False, {}


def found(space, observation=None, renders=False, **settings):
    env = Still(space, observation, renders)
    frames = find_frames(FrameSettings(size=16, **settings), lambda render: env, "Still")
    assert FrameSettings.parse(frames.dump()) == frames
    return frames


def seen(image, low=0, high=255, **settings):
    frames = found(spaces.Box(low, high, image.shape, image.dtype.type), image, **settings)
    prepared = frames.prepare(image)
    assert (prepared.shape, prepared.dtype) == (frames.shape, np.uint8)
    return prepared


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        ("float32", 0, 255),
        ("float32", 0, 1),
        ("float16", 0, 255),
        ("float64", -1, 1),
        ("float32", -0.5, 0.5),
        ("float32", 50, 150),
        ("int8", -128, 127),
        ("uint16", 0, 65535),
        ("int64", 0, 1020),
    ],
)
def test_the_bounds_are_black_and_white(dtype, low, high):
    image = (low + COLOUR.astype(float) * (high - low) / 255).astype(dtype)
    assert np.array_equal(seen(image, low, high), COLOUR)


@pytest.mark.parametrize("dtype", ["uint8", "bool", "int32"])
def test_a_grid_of_flags_is_black_and_white(dtype):
    flags = COLOUR[..., :1] > 127
    assert np.array_equal(seen(flags.astype(dtype), 0, 1, grey=True), 255 * flags)


@pytest.mark.parametrize(
    ("low", "high", "scale"),
    [(-np.inf, np.inf, 1), (-np.inf, np.inf, 255), (0, np.finfo("f").max, 1024), (0, 1, 255), (0, 255, 1)],
)
def test_bounds_that_are_missing_or_not_meant_give_way_to_what_is_seen(low, high, scale):
    assert np.array_equal(seen((COLOUR / 255 * scale).astype("f"), low, high), COLOUR)


def test_each_channel_has_its_own_bounds():
    high = np.broadcast_to(np.float32([255, 255, 255, 10]), (16, 16, 4))
    with_depth = np.dstack([COLOUR, GREYS[0] / 25.5]).astype("f")
    assert np.array_equal(seen(with_depth, 0, high), np.dstack([COLOUR, GREYS[0]]))


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (COLOUR.transpose(2, 0, 1), COLOUR),
        (GREYS[0], np.dstack([GREYS[0]] * 3)),
        (GREYS[:1], np.dstack([GREYS[0]] * 3)),
        (OPAQUE, COLOUR),
        (OPAQUE.transpose(2, 0, 1), COLOUR),
        (GREYS, np.dstack(GREYS)),
        (GREYS[:2], np.dstack(GREYS[:2])),
        (GREYS[..., None], np.dstack(GREYS)),
        (np.dstack(GREYS), np.dstack(GREYS)),
        (np.dstack(COLOURS), np.dstack(COLOURS)),
        (COLOURS, np.dstack(COLOURS)),
        (COLOURS.transpose(0, 3, 1, 2), np.dstack(COLOURS)),
        (COLOURS.transpose(1, 2, 3, 0), np.dstack(COLOURS)),
        (np.stack([OPAQUE] * 2), np.dstack([COLOUR] * 2)),
    ],
    ids=lambda each: "x".join(map(str, each.shape)),
)
def test_every_frame_and_channel_but_alpha_reaches_v(image, expected):
    assert np.array_equal(seen(image), expected)


def test_a_white_frame_at_the_end_of_a_padded_stack_is_not_alpha():
    white = Still(spaces.Box(0, 255, (16, 16), np.uint8), np.full((16, 16), 255, np.uint8))
    stacked = gym.wrappers.FrameStackObservation(white, 4, padding_type="zero")
    assert find_frames(FrameSettings(), lambda render: stacked, "Still").stack == 4


@pytest.mark.parametrize("scale", [1, 255])
def test_rendered_floats_may_be_on_either_scale(scale):
    env = Still(spaces.Discrete(2), renders=True)
    env.render = lambda: COLOUR / 255 * scale
    frames = find_frames(FrameSettings(size=16), lambda render: env, "Still")
    assert np.array_equal(frames.prepare(env.render()), COLOUR)


def test_the_user_overrules_each_guess():
    assert np.array_equal(seen(GREYS, stack=1, grey=True)[..., 0], GREYS[-1])
    assert np.array_equal(seen(GREYS, channels=3), np.dstack(GREYS[:3]))
    assert np.array_equal(seen(OPAQUE, channels=4), OPAQUE)
    assert np.array_equal(seen(COLOUR, layout="hws", stack=1, grey=True), COLOUR[..., 2:])
    assert np.array_equal(seen(COLOUR // 16, range=(0, 15)), COLOUR // 16 * 17)


def test_the_type_alone_can_decide_the_range():
    assert np.array_equal(seen(COLOUR.astype("f"), range="dtype"), 255 * (COLOUR > 0))
    assert np.array_equal(seen(COLOUR // 16, 0, 15, range="dtype"), COLOUR // 16)


def test_a_grey_image_counts_as_three_channels():
    assert np.array_equal(seen(GREYS[0], channels=3), np.dstack([GREYS[0]] * 3))


@pytest.mark.parametrize("table", [TABLE, spaces.Box(0, 1, (30, 8)), spaces.Box(-9, 9, (12, 12))])
def test_a_table_is_an_image_only_if_asked_or_if_nothing_is_rendered(table):
    rendered = found(table, renders=True)
    assert rendered.source == "render"
    assert "from render(). To take the observation" in frames_note(rendered, table)
    assert found(table, renders=True, source="observation").source == "observation"
    assert "from the observation, read as a grey image" in frames_note(found(table), table)


def test_an_image_is_found_in_nested_parts_and_beside_a_table():
    camera = spaces.Box(0, 255, (16, 16, 3), np.uint8)
    assert found(spaces.Dict(a=TABLE, b=camera), renders=True).key == "b"
    frames = found(spaces.Dict(a=TABLE, sensors=spaces.Tuple([spaces.Discrete(2), camera])))
    assert frames.key == "sensors.1"
    assert np.array_equal(frames.prepare({"sensors": (0, COLOUR)}), COLOUR)


def test_the_note_says_how_the_image_is_read():
    space = spaces.Dict(eye=spaces.Box(-1, 1, (2, 3, 20, 30)))
    assert frames_note(found(space), space).startswith(
        "Frames come from the observation's 'eye', read as a stack of 2 colour images of 20×30, channels first, "
        "with values from -1 to 1. To overrule"
    )


@pytest.mark.parametrize(
    ("space", "settings", "message"),
    [
        (spaces.Box(0, 1, (3,)), {}, "gives no frames"),
        (spaces.Box(0, 1, (5, 5)), {}, "set frames.source: observation"),
        (TABLE, {"source": "render"}, "does not render"),
        (spaces.Dict(a=TABLE), {"key": "b"}, r"frames.key: .*Its images: \['a'\]"),
        (TABLE, {"layout": "hwc"}, r"frames.layout: names 3 axes"),
        (TABLE, {"stack": 2}, "frames.stack: is 2"),
        (TABLE, {"channels": 2}, "frames.channels: is 2"),
        (TABLE, {"range": [[0, 1], [0, 2]]}, "frames.range: needs one"),
    ],
)
def test_what_cannot_be_read_is_refused(space, settings, message):
    with pytest.raises(InputError, match=message):
        found(space, **settings)


def test_pixels_that_are_not_finite_are_defined_and_warned_of():
    image = np.zeros((16, 16), np.float32)
    image[0, :3] = np.nan, np.inf, -np.inf
    with pytest.warns(NotFinitePixels):
        assert seen(image, -1, 1)[0, :4, 0].tolist() == [0, 255, 0, 128]


@given(st.integers(1, 7), st.sampled_from([1, 3]), st.integers(8, 70), st.integers(8, 70), st.booleans())
def test_the_newest_frame_always_matters(stack, channels, height, width, grey):
    image = np.zeros((stack, height, width, channels), np.uint8)
    image[-1] = 200
    prepared = seen(image, grey=grey, crop=(0.1, 0.9, 0.98, 1))
    assert (prepared[..., -1] == 200).all()
    assert to_rgb(prepared).shape == (16, 16, 3)


@pytest.mark.parametrize(
    ("shape", "settings", "side"),
    [
        ((36, 24, 3), {}, 46),
        ((210, 160, 3), {}, 64),
        ((96, 96, 3), {"crop": (0, 0.25, 0, 0.3)}, 30),
        ((10, 10, 3), {"source": "observation"}, 14),
        ((36, 36, 3), {"size": 64}, 64),
    ],
)
def test_a_small_image_gets_a_small_frame_unless_the_user_says(shape, settings, side):
    env = Still(spaces.Box(0, 255, shape, np.uint8))
    frames = find_frames(FrameSettings(**settings), lambda render: env, "Still")
    assert frames.prepare(env.observation).shape == (side, side, 3)
