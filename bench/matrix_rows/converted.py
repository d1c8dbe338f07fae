"""The rows of `te.convert` under the Hugging Face Trainer, beside the same Trainer without it."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from .limits import Work, training_work, update_work
from .row import Row, Setting, Timing


@dataclass(frozen=True)
class Converted(Row):
    batch: int = 8
    length: int = 1024
    trains = True
    peer_name = "Trainer"

    def describe(self) -> str:
        return f"{self.batch} rows of {self.length:,}"

    def shrunk(self) -> Self:
        return replace(self, shape=self.shape.shrunk(), batch=2, length=32)

    def work(self) -> list[Work]:
        update = update_work(self.shape).scaled(1 / (self.batch * self.length))
        return [training_work(self.shape, self.length, 1), update]

    def octavo(self, setting: Setting) -> Timing:
        import octavo.pytorch as te
        from octavo.common.recipe import DelayedScaling

        from .hugging_face import trainer_timing

        convert = partial(te.convert, recipe=DelayedScaling())
        return trainer_timing(setting, self.shape, self.batch, self.length, convert)

    def peer(self, setting: Setting) -> Timing:
        from .hugging_face import trainer_timing

        return trainer_timing(setting, self.shape, self.batch, self.length, lambda _model: None)
