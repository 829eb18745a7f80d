"""Defines a form: one way to compute an operator's result, and the name by which it is chosen."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from tosa_tools.ir.dead_code import remove_dead_code
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.ir.provenance import Rewrite, merged


@dataclass(frozen=True)
class Form:
    name: str
    setting: str
    replaced: tuple[Operator, ...]  # In an order that they can run in. The last gives the result.
    emit: Callable[[], Value]  # Emits the operators through the editor that it was found with.

    @property
    def rewrite(self) -> Rewrite:
        origins = merged(*(operator.origins for operator in self.replaced))
        return Rewrite(self.name, self.setting, tuple(origin.node for origin in origins))


# Yields, for each place in the editor's block, the forms that it can take in place of each other.
Places = Callable[[Editor], Iterable[Sequence[Form]]]


def apply_forms(block: Block, choose: Callable[[Editor], Iterable[Form]]) -> list[Rewrite]:
    """Put the chosen forms in place of their operators, which no two of them may share."""
    with Editor(block) as editor:
        forms = {form.replaced[-1]: form for form in choose(editor)}
        for last in filter(forms.__contains__, block.operators):
            editor.insert_before(last)
            editor.inherit(last)
            (result := forms[last].emit()).labels += last.output.labels
            editor.replace_all_uses(last.output, result)
            for operator in forms[last].replaced:
                operator.output.labels = ()
    remove_dead_code(block)
    return [*dict.fromkeys(form.rewrite for form in forms.values())]
