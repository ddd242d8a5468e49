"""The keys of `train`. Recipes override these defaults.

Stored configurations are read with them too, so a new key's default must keep the old behaviour,
or else `checkpoint/migrations.py` must supply the value that does.
"""

from typing import Annotated, Literal

from pydantic import Field

from agent.config.fields import (
    Amount,
    Chance,
    Code,
    Codes,
    Combinations,
    Command,
    Count,
    Device,
    Env,
    Episodes,
    Keywords,
    Number,
    Only,
    Positive,
    Role,
    Section,
    Size,
    Text,
    Texts,
    key,
    section,
)
from agent.config.schedules import ChanceSchedule, Exploration, Horizon, Schedules
from agent.core import plugins

OPERATIONAL = Role.OPERATIONAL
FIXED = Role.FIXED
INHERITED = Role.INHERITED
SHAPE = Role.SHAPE
Side = Annotated[Size, Field(le=1024)]

_ATARI = Only("on Atari", lambda _, kind: kind == "atari")
_SCREENS = Only("on screens", lambda _, kind: kind in ("atari", "console", "image"))
_LIVES = Only("on Atari and consoles", lambda _, kind: kind in ("atari", "console"))
_DUELING = Only("with network.dueling", lambda s, _: s.network.dueling)
_NOISY = Only("with network.noisy", lambda s, _: s.network.noisy)
_MOTION = Only("with network.trunk=motion", lambda s, _: s.network.trunk == "motion")
_SHIFTING = Only(
    "with network.trunk=motion and without network.recurrent",
    lambda s, _: s.network.trunk == "motion" and not s.network.recurrent,
)
_BINS = Only(
    "with loss.kind=histogram or categorical",
    lambda s, _: s.loss.kind in ("histogram", "categorical") or plugins.is_own(s.loss.kind),
)
_QUANTILES = Only(
    "with loss.kind=quantile", lambda s, _: s.loss.kind == "quantile" or plugins.is_own(s.loss.kind)
)
_MUNCHAUSEN = Only("with loss.munchausen", lambda s, _: s.loss.munchausen)
_OUR_OPTIMIZER = Only(
    "with a built-in optimiser", lambda s, _: not plugins.is_own(s.optimizer.kind)
)
_PRIORITIES = Only("with a prioritized memory.sampler", lambda s, _: s.memory.sampler != "uniform")
_EVALUATING = Only("while eval.every is above 0", lambda s, _: s.eval.every)
_CLIPPED = Only("with clip_rewards=true", lambda s, _: s.clip_rewards)
_UNCLIPPED = Only("with clip_rewards=false", lambda s, _: not s.clip_rewards)
_PLAYING = Only("without updates", lambda s, _: not s.updates)
_AVERAGING = Only("with ema above 0", lambda s, _: s.ema)
_CHARGED = Only("with stalling.cost above 0", lambda s, _: s.stalling.cost)
_RECURRENT = Only("with network.recurrent", lambda s, _: s.network.recurrent)
_TAUGHT = Only("with demonstrations", lambda s, _: s.demonstrations)
_CUDA = Only("on CUDA", lambda s, _: s.device in ("auto", "cuda"))


class Game(Section):
    height: Side = key(84, "the height that a screen is resized to", SHAPE, _SCREENS)
    width: Side = key(84, "its width", SHAPE, _SCREENS)
    view: Literal["resized", "colour", "centred"] = key(
        "resized",
        "`resized` is the papers' grey screen. `colour` keeps colours and small objects, and "
        "`centred` also follows the player",
        SHAPE,
        _SCREENS,
    )
    stack: Annotated[Size, Field(le=64)] = key(4, "frames in a stack", SHAPE)
    skip: Size = key(4, "frames per step; outside Atari and consoles, 1", INHERITED)
    max_pool: bool = key(True, "a frame is the maximum of the last two", INHERITED, _ATARI)
    noops: Count = key(30, "the most no-ops at an episode's start", INHERITED, _ATARI)
    life_loss: bool = key(True, "a lost life ends the return", INHERITED, _LIVES)
    max_steps: Size | None = key(
        27_000, "an episode's limit; null for the environment's own", INHERITED
    )
    mode: Count | None = key(None, "ALE's game mode", INHERITED, _ATARI)
    difficulty: Count | None = key(None, "ALE's difficulty", INHERITED, _ATARI)
    full_action_space: bool = key(False, "all 18 actions, not the minimal set", INHERITED, _ATARI)


class Observation(Section):
    kind: Literal["auto", "screen", "board", "numbers"] = key(
        "auto", "how to read arrays of two or more axes, where the guess is wrong", SHAPE
    )
    colour: bool = key(True, "keep a screen's colours; on Atari, see `game.view`", SHAPE, _SCREENS)
    masks: bool = key(True, "obey the environment's action mask", SHAPE)
    skip: Texts = key([], "entries of a `Dict` or `Tuple` to leave out", SHAPE)


class Network(Section):
    trunk: Code = key(
        "nature",
        "`motion`, `nature`, `data_efficient`, `impala`, `board`, `mlp`, or your own",
        SHAPE,
    )
    kwargs: Keywords = key({}, "keywords for your own trunk", SHAPE)
    trunk_layers: Codes = key(
        ["conv(channels=32,kernel=6,stride=3)", "conv(channels=32,kernel=3,stride=2)"],
        "the trunk's layers: each is `conv(...)`, or your own `module:Class(...)`",
        SHAPE,
        _MOTION,
    )
    normalize: bool = key(False, "standardise numbers by running statistics", SHAPE)
    hidden: Annotated[Size, Field(le=16_384)] = key(512, "the width of the hidden layers", SHAPE)
    layers: Annotated[Size, Field(le=16)] = key(1, "hidden layers after the trunk", SHAPE)
    layer_norm: bool = key(False, "LayerNorm on each hidden layer", SHAPE)
    dueling: bool = key(False, "a dueling head", SHAPE)
    streams: Literal["separate", "shared"] = key(
        "separate", "whether the two streams share their hidden layers", SHAPE, _DUELING
    )
    shared_bias: bool = key(False, "one output bias for all actions", SHAPE)
    recurrent: bool = key(False, "carry a state through the episode, in a GRU", SHAPE)
    noisy: bool = key(False, "noisy linear layers", SHAPE)
    sigma: Positive = key(0.5, "their first noise scale", SHAPE, _NOISY)

    @property
    def has_separate_streams(self) -> bool:
        return self.dueling and self.streams == "separate"

    @property
    def width(self) -> int:
        """Of a hidden layer. Separate dueling streams lie side by side in it."""
        return 2 * self.hidden if self.has_separate_streams else self.hidden


class Loss(Section):
    kind: Code = key(
        "scalar",
        "the objective: `scalar` (Huber), `histogram` (HL-Gauss), `categorical` (C51), "
        "`quantile` (IQN), or your own",
        SHAPE,
    )
    kwargs: Keywords = key({}, "keywords for your own objective", SHAPE)
    double: bool = key(False, "double Q-learning")
    atoms: Annotated[Size, Field(ge=2, le=1024)] = key(51, "bins or atoms", SHAPE, _BINS)
    low: Number = key(-10, "the least value that they span", SHAPE, _BINS)
    high: Number = key(10, "the greatest", SHAPE, _BINS)
    quantiles: Side = key(8, "IQN's samples", only=_QUANTILES)
    munchausen: bool = key(False, "Munchausen targets")
    tau: Positive = key(0.03, "their temperature", only=_MUNCHAUSEN)
    alpha: Chance = key(0.9, "their scale", only=_MUNCHAUSEN)
    action_gap: Chance = key(
        0, "advantage learning: this share of the gap to the best action leaves the target"
    )
    conservative: Amount = key(0, "the weight of CQL's penalty on actions that the data lacks")
    shift: Annotated[Count, Field(le=64)] = key(
        0,
        "learn from stacks moved sideways by up to this many cells",
        only=_SHIFTING,
    )


class Optimizer(Section):
    kind: Code = key(
        "adam", "`adam`, centred `rmsprop`, or a class such as `torch.optim:NAdam`", FIXED
    )
    kwargs: Keywords = key({}, "keywords for your own optimiser", FIXED)
    eps: Positive = key(1.5e-4, "the optimiser's epsilon", only=_OUR_OPTIMIZER)
    clip: Amount = key(0, "the largest gradient norm, or 0")
    weight_decay: Amount = key(0, "each update shrinks the weights by `lr` times this, as in AdamW")


class Memory(Section):
    capacity: Size = key(1_000_000, "rows in the memory", FIXED)
    sampler: Literal["uniform", "proportional", "rank"] = key("proportional", "the sampler", FIXED)
    alpha: Chance = key(0.5, "the priority exponent", FIXED, _PRIORITIES)
    normalize: Literal["batch", "all"] = key(
        "batch", "divide weights by the largest in the batch, or in the memory", FIXED, _PRIORITIES
    )
    frames: Literal["auto", "raw", "compressed"] = key("auto", "the frame store", OPERATIONAL)
    sequence: Horizon = key(32, "steps in each run that is learned from", only=_RECURRENT)
    load: Text | None = key(None, "start from saved experience", FIXED)
    sqlite: Text | None = key(None, "keep this database up to date", OPERATIONAL)


class Imitation(Section):
    updates: Count = key(
        2000, "updates on the demonstrations alone, before any play", FIXED, _TAUGHT
    )
    share: Chance = key(0.25, "their share of each later batch", only=_TAUGHT)
    margin: Amount = key(
        0.8, "the lead in value that the teacher's action is to have", only=_TAUGHT
    )
    steps: Size = key(200_000, "the steps over which that wish fades", only=_TAUGHT)


class Stalling(Section):
    cost: Amount = key(0, "how much worse than nothing stalling for ever is, in typical rewards")
    after: Size = key(
        64,
        "a frame that is back after so many steps with no reward is stalling",
        only=_CHARGED,
    )


class Snapshots(Section):
    every: Count = key(250_000, "steps between snapshots, or 0 for only the last", OPERATIONAL)
    keep: Size = key(2, "how many to keep", OPERATIONAL)
    ages: Count = key(5, "how many earlier weights to keep for `reel`", OPERATIONAL)


class Evaluations(Section):
    every: Count = key(500_000, "steps between evaluations. 0 turns them off, the last one too")
    episodes: Episodes = key(5, "episodes in each", only=_EVALUATING)
    final_episodes: Episodes = key(10, "episodes in the one that ends the run", only=_EVALUATING)
    epsilon: Chance = key(0.001, "the chance of a random action in evaluation")
    patience: Count = key(0, "cut an episode after this many steps with nothing new; 0 never cuts")
    pool: Size = key(25_000, "rows in the validation pool", FIXED)


class Cuda(Section):
    bf16: bool = key(False, "run the trunk in bfloat16", only=_CUDA)
    graph: bool = key(True, "replay the update as a CUDA graph", only=_CUDA)


NO_ENV = "logs"  # stands for `env` in a run that has only logged data


class Train(Command):
    env: Env = key(
        ...,
        "an Atari game in any spelling, a console game, or a Gymnasium id. A run that learns "
        "from `memory.load` alone may leave it out",
        INHERITED,
    )
    actions: Combinations = key(
        [], "the button combinations to choose from, such as `[[RIGHT],[RIGHT,A],[]]`", INHERITED
    )
    env_kwargs: Keywords = key({}, "keywords for a Gymnasium environment", INHERITED)
    wrappers: Codes = key([], "Gymnasium wrappers, innermost first", INHERITED)
    recipe: Text | None = key(None, "a recipe's name, or a `.yaml` of your own", INHERITED)
    config_dir: Text | None = key(None, "a folder with your own config groups", OPERATIONAL)
    seed: Count = key(0, "decides the episodes, the first weights and the draws of learning", FIXED)
    steps: Count | None = key(
        None, "total agent steps, also after a resume; rounded up to `envs`", OPERATIONAL
    )
    minutes: Positive | None = key(
        None,
        "stop after this much wall time, start-up included. Without `steps`, it lifts the "
        "recipe's limit. A resume does not inherit it",
        OPERATIONAL,
    )
    updates: Size | None = key(
        None, "learn from `memory.load` alone, for this many updates", OPERATIONAL
    )
    envs: Side = key(4, "environments that are played side by side", FIXED)
    sticky: Chance = key(0, "the chance that an action repeats", FIXED)
    device: Device = key("auto", "`auto` takes CUDA if a trial update on it is right", OPERATIONAL)
    threads: Side | None = key(None, "the threads that share each update", OPERATIONAL)
    cores: Size | None = key(None, "the cores that learner and environments share", OPERATIONAL)
    cluster: Literal["ray"] | None = key(
        None,
        "run the environments on the Ray cluster that `RAY_ADDRESS` names. A resume does not "
        "inherit it",
        OPERATIONAL,
        _PLAYING,
    )
    run: Text | None = key(None, "the run's folder; by default under `./checkpoints`", OPERATIONAL)
    resume: Text | None = key(None, "go on with this run", OPERATIONAL)
    init: Text | None = key(None, "start a new run from these weights", FIXED)
    demonstrations: Text | None = key(None, "learn from this saved play beside its own", FIXED)
    callbacks: Codes = key(
        [], "functions or classes that get each record; a resume does not inherit them", OPERATIONAL
    )
    watch: bool = key(False, "a window with a game and the learning curve", OPERATIONAL)
    warmup: Count = key(50_000, "transitions before the first update", only=_PLAYING)
    lr: Positive = key(1e-4, "the learning rate")
    batch_size: Annotated[Size, Field(le=65_536)] = key(32, "transitions in an update")
    gamma: Chance = key(0.99, "the discount")
    n_step: Horizon = key(1, "rewards summed before bootstrapping", FIXED)
    clip_rewards: bool = key(
        True, "clip rewards for learning only: to ±1, unless `soft_clip` is on"
    )
    soft_clip: bool = key(
        False, "learn each reward's square root, in units of the typical one", SHAPE, _CLIPPED
    )
    scale_rewards: bool = key(False, "learn in units of the typical reward", SHAPE, _UNCLIPPED)
    update_every: Positive = key(4, "steps per update; may be a fraction", only=_PLAYING)
    target_every: Size = key(2500, "updates per copy to the target network")
    ema: Chance = key(
        0, "the rate of the weights' moving average, which is what is evaluated; 0 for none"
    )
    actor: Literal["online", "ema"] = key(
        "online", "the weights that play the training games", only=_AVERAGING
    )
    log_every: Size = key(2000, "steps per progress record", OPERATIONAL)
    learner: Code | None = key(None, "your own subclass of the learner", FIXED)
    learner_kwargs: Keywords = key({}, "keywords for it", FIXED)
    game: Game = section(Game)
    observation: Observation = section(Observation)
    network: Network = section(Network)
    loss: Loss = section(Loss)
    optimizer: Optimizer = section(Optimizer)
    epsilon: Exploration = section(Exploration, "exploration")
    beta: ChanceSchedule = section(ChanceSchedule, "the importance exponent")
    schedule: Schedules = section(Schedules)
    imitation: Imitation = section(Imitation)
    stalling: Stalling = section(Stalling)
    memory: Memory = section(Memory)
    snapshot: Snapshots = section(Snapshots)
    eval: Evaluations = section(Evaluations)
    cuda: Cuda = section(Cuda)

    @property
    def has_env(self) -> bool:
        return self.env != NO_ENV

    @property
    def limit(self) -> int | None:
        """Where the run's clock stops. A run with no play counts updates as its steps."""
        return self.updates or self.steps

    @property
    def longest_n_step(self) -> int:
        return max(self.n_step, self.schedule.n_step.end or 1)

    @property
    def uses_torch_threads(self) -> bool:
        """Whether PyTorch shares out the update, which then depends on the count of threads."""
        return self.network.trunk not in ("motion", "board", "mlp")

    @property
    def takes_roots(self) -> bool:
        return self.clip_rewards and self.soft_clip

    @property
    def value_unit(self) -> str:
        """What the Q-values are discounted sums of."""
        if not self.clip_rewards:
            return "points"
        return "square roots of points" if self.soft_clip else "rewards clipped to ±1"

    @property
    def scales_rewards(self) -> bool:
        return self.soft_clip if self.clip_rewards else self.scale_rewards
