"""What lets an object stand in a `with` statement."""

from abc import ABC, abstractmethod

from typing_extensions import Self


class Closing(ABC):
    """An object that is closed at the end of a `with` block."""

    @abstractmethod
    def close(self) -> None:
        """Frees the object's resources. It may be called more than once."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
