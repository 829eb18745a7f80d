"""Runs every search for hazards on a block. The converter and the validator share it."""

from tosa_tools.devices.ethos_u.fusion import Fusion
from tosa_tools.devices.ethos_u.hazards.copies import copy_hazards
from tosa_tools.devices.ethos_u.hazards.fused import fused_rescale_hazards
from tosa_tools.devices.ethos_u.hazards.hazard import Hazard
from tosa_tools.devices.ethos_u.hazards.memory import allocation_hazards, table_hazards
from tosa_tools.devices.ethos_u.hazards.outputs import output_hazards
from tosa_tools.devices.ethos_u.hazards.padding import long_padding_hazards, padding_hazards
from tosa_tools.devices.ethos_u.hazards.races import race_hazards
from tosa_tools.devices.ethos_u.hazards.shapes import shape_hazards
from tosa_tools.devices.ethos_u.hazards.unfused import unfused_rescale_hazards
from tosa_tools.devices.ethos_u.hazards.weights import shared_weight_hazards
from tosa_tools.devices.ethos_u.hazards.windows import window_hazards
from tosa_tools.devices.ethos_u.npus import Npu
from tosa_tools.ir.bounds import Bounds
from tosa_tools.ir.graph import Block


def find_hazards(npu: Npu, block: Block) -> list[Hazard]:
    """Return at most one hazard for each operator of a valid block without floats."""
    fusion, bounds = Fusion(npu, block), Bounds()
    hazards = [*output_hazards(fusion.flow, block), *copy_hazards(npu, fusion.flow, block)]
    for operation in fusion.operations.values():
        hazards += fused_rescale_hazards(fusion, bounds, operation)
        hazards += unfused_rescale_hazards(fusion, bounds, operation)
        hazards += padding_hazards(npu, operation)
        hazards += long_padding_hazards(operation)
        hazards += window_hazards(fusion, operation)
        hazards += shape_hazards(fusion, operation)
        hazards += allocation_hazards(fusion, operation)
        hazards += table_hazards(fusion, operation)
        hazards += race_hazards(fusion, operation)
    hazards += shared_weight_hazards(fusion)
    found = {hazard.operator: hazard for hazard in reversed(hazards)}
    return [found[operator] for operator in block.operators if operator in found]
