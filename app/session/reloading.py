"""Notices when the open model's files change on disk, and reads them again."""

from dataclasses import replace
from pathlib import Path

from PySide6.QtCore import QTimer

from ...engine.results.comparison import same_graph
from ...engine.support.files import stamp
from .session import Notice, Session

_INTERVAL_MS = 1000


class Reloader(QTimer):
    """It polls, since the system's notifications miss network drives, and end when an editor replaces the file."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._session, self._state = session, session.state
        self._stamps: dict[str, object] = {}
        self._state.model_changed.connect(self._note_files)
        self.timeout.connect(self.check)
        self.start(_INTERVAL_MS)

    def check(self) -> None:
        for path, noted in self._stamps.items():
            if (now := stamp(path)) not in (noted, None):
                self._stamps[path] = now
                text = f"{Path(path).name} has changed on disk."
                self._session.posted.emit(Notice("reload", "info", text, {"Reload": self.reload}))

    def reload(self) -> None:
        """Masks name their layers by position, so they are kept only if the graph is the same."""
        spec, old = self._state.spec, self._state.model

        def reloaded() -> None:
            self._note_files(afresh=True)
            if spec and spec.masks and same_graph(old, self._state.model):
                self._session.use(spec)

        if spec:
            self._session.use(replace(spec, masks=()), reloaded)

    def _note_files(self, afresh: bool = False) -> None:
        model, spec = self._state.model, self._state.spec
        paths = [spec.path, *spec.plugins, *filter(None, [model.weights_path])] if model and spec else []
        if afresh or set(paths) != set(self._stamps):
            self._stamps = {path: stamp(path) for path in paths}
            self._session.withdrawn.emit("reload")
