from typing import final

__all__ = ["NativeError", "Object", "Pending", "Woken"]

class NativeError(Exception):
    args: tuple[str, str, Object]

@final
class Object:
    def __new__(cls) -> Object: ...
    def call(
        self, request: str, others: list[Object], timeout: float | None, handles_signals: bool
    ) -> tuple[str, Object | None]: ...
    def start(self, request: str, others: list[Object]) -> Pending: ...

@final
class Pending:
    def poll(self, woken: Woken, number: int) -> tuple[str, Object | None] | None: ...
    def close(self) -> None: ...

@final
class Woken:
    def __new__(cls) -> Woken: ...
    def take(self) -> list[int]: ...
