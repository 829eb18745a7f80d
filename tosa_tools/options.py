"""Declares every option, once. Keywords, flags, checks and the reference page come from here."""

import shlex
from collections.abc import Mapping
from dataclasses import MISSING, dataclass
from typing import Annotated, Any, Literal

from tosa_tools.support.declaring import OTHER, USUAL, Checked, Within, declarations, option
from tosa_tools.support.errors import UsageError, wrong_option
from tosa_tools.support.messages import Message, Option

Count = Annotated[int, Within(ge=1)]
Whole = Annotated[int, Within(ge=0)]
Positive = Annotated[float, Within(gt=0)]
Points = Annotated[float, Within(gt=0, le=100)]
NotNegative = Annotated[float, Within(ge=0)]

# Spelled out, because their tables import numpy, which a command's help should not wait for.
TARGET_NAMES = "generic, vulkan, integer, ethos-u55, ethos-u65 or ethos-u85"
NPU_NAMES = "ethos-u55-{32,64,128,256}, ethos-u65-{256,512}, ethos-u85-{128,256,512,1024,2048}"
# A comparison asks 40 dB of a file that is narrowed to FP16, on any data.
_DEFAULT_MIN_SNR = {"auto": 25.0, "int8": 20.0, "int16": 20.0, None: 45.0}
_LONGEST_WAIT = 86_400
# The headings of a command's help, in their order.
_ACCURACY, _NPU, _PORTS = "Accuracy", "Fitting an NPU", "Inputs and outputs"
_MARKS, _SEEDS, _LIMITS, _READING = "Pass marks", "Seeded samples", "Limits", "Reading data"
GROUPS = USUAL, _ACCURACY, _NPU, _PORTS, _MARKS, _SEEDS, _LIMITS, _READING, OTHER


def _data(purpose: str, group: str = USUAL) -> Any:
    forms = "Arrays, recordings, pictures or tables, as FILE, FOLDER or NAME=FILE."
    return option(None, f"{purpose} {forms}", "DATA", form="data", group=group)


def _states(purpose: str, group: str = USUAL) -> Any:
    return option(dict, purpose, "INPUT=OUTPUT", flag="state", group=group)


def _html(purpose: str, group: str = USUAL) -> Any:
    return option(None, purpose, "FILE", group=group)


def _max_drop(purpose: str, group: str) -> Any:
    text = f"The points of top-1 that a classifier may lose, {purpose}."
    return option(None, f"{text} Without labels, ONNX's answers serve.", "POINTS", group=group)


def _classes(group: str) -> Any:
    purpose = "The names of the model's classes in its order, for labels that are words."
    return option(list, purpose, "NAME,NAME", form="words", group=group)


def _budget(memory: str, group: str = USUAL) -> Any:
    purpose = f"The most {memory} to use, such as 256K."
    return option(None, purpose, "SIZE", form="bytes", group=group)


def _force() -> Any:
    return option(False, "Replace a file of any kind, unless it is an input.", group=OTHER)


def _progress() -> Any:
    return option(None, "A function of (done, total), which is told of each sample.", flag="")


def _needs(keyword: str, other: Option) -> UsageError:
    return UsageError(Message(Option(keyword), " needs ", other))


@dataclass(frozen=True, kw_only=True, eq=False)
class Preprocessing(Checked):
    """Says how recordings, pictures and tables become a model's input."""

    sample_rate: Count | None = option(
        None, "Recordings: the rate that they must have.", "HZ", group=_READING
    )
    hop: Count | None = option(
        None, "Recordings and logs: the step between frames.", "N", group=_READING
    )
    audio_max: Positive | None = option(
        None, "Recordings: the value of full scale.", "1|32768", group=_READING
    )
    mean: float | list[float] | None = option(
        None,
        "Pictures: subtract this from each channel.",
        "M[,M,M]",
        form="numbers",
        group=_READING,
    )
    std: Positive | list[Positive] | None = option(
        None, "Pictures: then divide by this deviation.", "S[,S,S]", form="numbers", group=_READING
    )
    pixel_max: Positive | None = option(
        None,
        "Pictures: the value of white, before the mean is subtracted.",
        "1|255",
        group=_READING,
    )
    channel_order: Literal["rgb", "bgr"] | None = option(
        None, "Pictures: by default rgb.", group=_READING
    )
    resize: Literal["stretch", "crop"] | None = option(
        None, "Pictures: by default stretch.", group=_READING
    )
    columns: list[str | int] | None = option(
        None,
        "Tables: the columns to read, by name or number.",
        "x,y,4-6",
        form="words",
        group=_READING,
    )
    label_column: str | int | None = option(
        None, "Tables: the column that holds each row's class.", "NAME", form="name", group=_READING
    )
    decimal: Literal["point", "comma"] | None = option(
        None, "Tables: the decimal mark, if it is unclear.", group=_READING
    )
    header: bool | None = option(
        None, "Tables: whether the first row is a header, if that is unclear.", group=_READING
    )


@dataclass(frozen=True, kw_only=True)
class ConvertOptions(Checked):
    shapes: dict[str, list[int]] = option(
        dict, "Pin an input's shape.", "NAME=1,576", flag="shape", form="shape"
    )
    dims: dict[str, int] = option(
        dict,
        "Pin a named dimension in every input.",
        "NAME=1",
        flag="dim",
        form="size",
        group=_PORTS,
    )
    constants: Any = option(
        dict,
        "Fix an input to a number, a boolean or a list. The file then lacks that input.",
        "NAME=VALUE",
        flag="const",
        form="constant",
        group=_PORTS,
    )
    outputs: list[str] = option(
        list, "Cut the model at this ONNX tensor.", "TENSOR", flag="output", group=_PORTS
    )
    from_tensors: list[str] = option(
        list,
        "Start the model at this ONNX tensor, which becomes an input.",
        "TENSOR",
        flag="from",
        group=_PORTS,
    )
    target: str = option("generic", f"The kind of device: {TARGET_NAMES}.", "NAME")
    accelerator: str | None = option(
        None,
        f"Ask Vela for the fastest file on this NPU, and imply its target: {NPU_NAMES}.",
        "NAME",
    )
    cpu: bool = option(
        False, "Leave to the CPU what the NPU cannot run, or would run badly.", group=_NPU
    )
    sram: Count | None = _budget("SRAM", group=_NPU)
    flash: Count | None = _budget("flash", group=_NPU)
    vela_flags: list[str] = option(list, "Passed on to Vela.", flag="")
    stream: dict[str, tuple[int, int]] = option(
        dict,
        "The input's window slides along this axis by HOP. The file takes only the new frames.",
        "INPUT=AXIS:HOP",
        form="stream",
        group=_NPU,
    )
    rnn: Literal["auto", "unroll", "loop"] = option(
        "auto", "Whether recurrent layers are unrolled, or become a WHILE_LOOP.", group=_NPU
    )
    io_layout: Literal["onnx", "nhwc"] = option(
        "onnx",
        "The order of axes of 4-D inputs and outputs. Data stays in ONNX's order.",
        group=_PORTS,
    )
    quantize: Literal["auto", "int8", "int16"] | None = option(
        None, "Quantise: to the cheapest file that is accurate enough, or to this activation type."
    )
    float16: bool = option(
        False, "Narrow weights and activations to FP16 where that is safe.", group=_ACCURACY
    )
    calibration: Any = _data("Real samples, for quantising or narrowing.")
    min_snr: NotNegative | None = option(
        None,
        "The accuracy to reach: by default 25 for auto, 20 for int8 and int16, and 45 for FP16. "
        "0 refuses no file for its accuracy or its data.",
        "DB",
        group=_ACCURACY,
    )
    max_drop: Points | None = _max_drop("in place of its decibels", group=_ACCURACY)
    classes: list[str] = _classes(group=_ACCURACY)
    alternative: Count | None = option(
        None,
        "Write this row of the table of alternatives, whatever it misses.",
        "N",
        group=_ACCURACY,
    )
    precision: dict[str, Literal["int8", "int16"]] = option(
        dict,
        "Fix the type of the nodes whose name or operator matches.",
        "PATTERN=int8|int16",
        group=_ACCURACY,
    )
    io_types: dict[str, Literal["uint8", "int8", "int16", "int32", "float32"]] = option(
        dict,
        "Fix the type of a quantised input or output. uint8 takes a picture's pixels, and int16 a "
        "recording's PCM. float32 is for a float64 one.",
        "NAME=TYPE",
        flag="io-type",
        group=_PORTS,
    )
    scaling: Any = option(
        None, "A `Dataset` whose keywords say how raw inputs are scaled, if no data does.", flag=""
    )
    ranges: dict[str, tuple[int, int]] = option(
        dict,
        "The values that an input takes. Data outside them is refused.",
        "INPUT=LOW,HIGH",
        flag="range",
        form="range",
        group=_PORTS,
    )
    states: dict[str, str] = _states(
        "An output that the caller feeds back. Both get one scale.", group=_PORTS
    )
    budget: Positive = option(
        1.0, "Multiply the limits on folding and unrolling.", "FACTOR", group=OTHER
    )
    verify: bool = option(False, "Compare with onnxruntime, and give a file only on a match.")
    inputs: Any = _data("Samples to verify on, in place of the calibration data.", group=_ACCURACY)
    html: Any = _html(
        "Plot the alternatives, and show which samples changed their class.", group=_ACCURACY
    )
    force: bool = _force()
    progress: Any = _progress()

    def __post_init__(self) -> None:
        super().__post_init__()
        quantize, float16 = Option("quantize"), Option("float16", True)
        if self.inputs is not None and not self.verify:
            raise UsageError(Message(Option("inputs"), " is the data for ", Option("verify", True)))
        if self.quantize and self.float16:
            raise UsageError(Message("choose either ", float16, " or ", quantize))
        if self.quantize and self.rnn == "loop":
            reason = " gives each step its own scales, so it needs "
            raise UsageError(Message(quantize, reason, Option("rnn", "unroll")))
        if not self.float16 and (self.quantize is None) != (self.calibration is None):
            raise UsageError(Message(quantize, " and ", Option("calibration"), " need each other"))
        if self.min_snr and not (self.quantize or self.float16):
            raise _needs("min_snr", quantize)
        for keyword in ("precision", "max_drop", "classes") if self.quantize is None else ():
            if getattr(self, keyword):
                raise _needs(keyword, quantize)
        for keyword in (
            ("sram", "flash", "vela_flags", "alternative") if self.accelerator is None else ()
        ):
            if getattr(self, keyword):
                raise _needs(keyword, Option("accelerator"))

    @property
    def aimed_snr(self) -> float:
        """Return what a search tries to reach. It has an aim even if no accuracy is required."""
        return self.min_snr or _DEFAULT_MIN_SNR[self.quantize]

    @property
    def required_snr(self) -> float:
        return self.aimed_snr if self.min_snr is None else self.min_snr


@dataclass(frozen=True, kw_only=True)
class ValidateOptions(Checked):
    target: str | None = option(None, f"Check for a device: {TARGET_NAMES}.", "NAME")
    profiles: list[str] | str | None = option(
        None, "Allow only this profile, PRO-INT or PRO-FP.", "NAME", flag="profile"
    )
    extensions: list[str] | str | None = option(
        None, "Allow only this extension, such as int16, or none.", "NAME", flag="extension"
    )
    level: str = option("8k", "The limits to apply.", "8k|none")


@dataclass(frozen=True, kw_only=True)
class ExecutorOptions(Checked):
    executor: str = option(
        "builtin",
        "What runs the TOSA file: builtin, reference (Arm's model), vulkan, cpu (its C), or a "
        "simulated NPU such as ethos-u55-128.",
        "NAME",
    )
    time_limit: Annotated[float, Within(gt=0, le=_LONGEST_WAIT)] | None = option(
        None, "For each Vulkan run. By default 300.", "SECONDS", group=_LIMITS
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.time_limit is not None and self.executor != "vulkan":
            raise _needs("time_limit", Option("executor", "vulkan"))

    @property
    def limits(self) -> dict[str, int]:
        return {}


@dataclass(frozen=True, kw_only=True)
class RunOptions(ExecutorOptions):
    real: bool = option(False, "Take and give real values, in ONNX's types and layout.")
    loop_limit: Whole | None = option(
        None, "Stop after so many calls of regions. A turn of a loop makes two.", "N", group=_LIMITS
    )
    memory_limit: Whole | None = option(
        None, "The most memory for tensors, such as 4G.", "SIZE", form="bytes", group=_LIMITS
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.limits and self.executor in ("reference", "vulkan", "cpu"):
            raise _needs(next(iter(self.limits)), Option("executor", "builtin"))

    @property
    def limits(self) -> dict[str, int]:
        given = {"loop_limit": self.loop_limit, "memory_limit": self.memory_limit}
        return {keyword: value for keyword, value in given.items() if value is not None}


@dataclass(frozen=True, kw_only=True)
class DiffOptions(ExecutorOptions):
    inputs: Any = _data("The samples to run. Without them, they are seeded.")
    seed: Whole = option(0, "The seed of the samples, if none are given.", "N", group=_SEEDS)
    steps: Count | None = option(
        None,
        "How many samples to draw: 1, up to 16 if quantised, or 20 with states.",
        "N",
        group=_SEEDS,
    )
    rtol: NotNegative | None = option(None, "Override the relative tolerance.", "R", group=_MARKS)
    atol: NotNegative | None = option(None, "Override the absolute tolerance.", "A", group=_MARKS)
    min_snr: NotNegative | None = option(
        None,
        "The accuracy to reach: by default 10 if quantised or FP16. 0 asks for none.",
        "DB",
        group=_MARKS,
    )
    max_drop: Points | None = _max_drop("as a pass mark", group=_MARKS)
    classes: list[str] = _classes(group=_MARKS)
    states: dict[str, str] = _states("Feed each model its own output back.")
    layers: bool = option(False, "Compare inner tensors too, and name the node that diverges.")
    save_repro: Any = option(None, "Write that node as a small ONNX model, with its inputs.", "DIR")
    html: Any = _html("Write a report as one page.")
    force: bool = _force()
    progress: Any = _progress()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.steps is not None and self.inputs is not None:
            reason = " counts seeded samples, so it cannot go with "
            raise UsageError(Message(Option("steps"), reason, Option("inputs")))
        if self.max_drop and self.inputs is None:
            raise _needs("max_drop", Option("inputs"))


@dataclass(frozen=True, kw_only=True)
class CompileOptions(Checked):
    accelerator: str = option(MISSING, f"{NPU_NAMES}, cpu or vulkan.", "NAME")
    name: str | None = option(
        None, "The stem of the files and the prefix in C. By default the model's stem.", "NAME"
    )
    sram: Count | None = _budget("SRAM")
    inputs: Any = _data("Its first sample becomes the test vector.")
    verify: bool = option(
        True,
        "Run the firmware on a simulated Ethos-U or here, and write it only if it is right.",
    )
    vela_flags: list[str] = option(list, "Passed on to Vela.", flag="")
    html: Any = _html("Draw the cycles by node, and list what is in SRAM at the peak.")
    force: bool = _force()

    def __post_init__(self) -> None:
        super().__post_init__()
        for_npu = {
            "cpu": ("vela_flags", "html"),
            "vulkan": ("sram", "inputs", "vela_flags", "html"),
        }
        for keyword in for_npu.get(self.accelerator, ()):
            if (value := getattr(self, keyword)) is not None and (keyword != "vela_flags" or value):
                device = "Vulkan" if self.is_vulkan else "a CPU"
                raise wrong_option(keyword, f"this is for an Ethos-U, not for {device}")

    @property
    def is_vulkan(self) -> bool:
        return self.accelerator == "vulkan"


def with_flags(text: object) -> str:
    """Spell the options in a message as the commands' flags."""
    return text.spelled(_as_flag) if isinstance(text, Message) else str(text)


def _as_flag(named: Option) -> str:
    kinds = ConvertOptions, ValidateOptions, RunOptions, DiffOptions, CompileOptions, Preprocessing
    names = {each.keyword: each.name for kind in kinds for each in declarations(kind)}
    if not (name := names[named.keyword]):
        return named.keyword.replace("vela_", "Vela's ")
    flag, value = f"--{name}", named.value
    if value is None or value is True:
        words = [flag]
    elif value is False:
        words = [f"--no-{name}"]
    elif isinstance(value, Mapping):
        words = [word for key in value for word in (flag, f"{key}={_joined(value[key])}")]
    else:
        items = value if isinstance(value, list) else [value]
        words = [word for item in items for word in (flag, _plain(item))]
    return shlex.join([f"tosa-{named.function}", *words] if named.function else words)


def _joined(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


def _plain(value: object) -> str:
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
