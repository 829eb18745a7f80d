"""Implements `validate`."""

from typing import Any

from tosa_tools.api.model import Model, as_model
from tosa_tools.options import ValidateOptions
from tosa_tools.support.declaring import with_keywords_of
from tosa_tools.support.files import PathLike
from tosa_tools.validator.report import Report


@with_keywords_of(ValidateOptions)
def validate(model: Model | PathLike, **keywords: Any) -> Report:
    """Check a model against TOSA 1.0, and return a report with every error.

    By default all profiles and extensions of TOSA 1.0 are allowed.
    """
    return as_model(model).validate(**keywords)
