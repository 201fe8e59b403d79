"""The accessor's method that shows the viewer in a notebook."""

# With this, help() shows short type names, and not the unions behind them.
from __future__ import annotations

import html
from typing import TYPE_CHECKING

from intershot._api.accessor.base import Selection, warn
from intershot._reader.view import check_count

if TYPE_CHECKING:
    from intershot._viewer.server import Server


class Viewer:
    """A viewer that is being served. A notebook shows it as a frame."""

    def __init__(self, server: Server, url: str, height: int) -> None:
        self._server, self._height = server, height
        self.url = url
        """The address of the page, with its token."""

    def close(self) -> None:
        """Stop serving, and let go of the shot."""
        self._server.close()

    def __repr__(self) -> str:
        return f"Viewer: {self.url}"

    def _repr_html_(self) -> str:
        url = html.escape(self.url)
        return (
            f'<iframe src="{url}" title="Intershot" style="width: 100%; height: {self._height}px; '
            f'border: 0"></iframe><a href="{url}" target="_blank">Open in a tab of its own</a>'
        )


class ViewerMethods(Selection):
    """A part of `Accessor`."""

    def view(
        self, *, address: str | None = None, proxy: str | None = None, height: int = 900
    ) -> Viewer:
        """Show the shot in the interactive viewer, which a thread of this process serves.

        The viewer shows this Dataset, with its selection and its masks, whether it is stored or
        only in memory. To follow a running shot, use ``submit-workflow view``.

        Parameters
        ----------
        address : str or None
            The HOST:PORT to listen on. None takes any free port on loopback.
        proxy : str or None
            For a notebook on another machine, its Jupyter server's base URL, such as "/". That
            server needs jupyter-server-proxy. None takes JupyterHub's, if there is one.
        height : int
            The height of the frame in the notebook, in pixels.

        Returns
        -------
        Viewer
            A notebook shows it if it is a cell's last value. Its `url` opens it in a browser, and
            `close()` stops it. Otherwise it lasts as long as the process.

        Examples
        --------
        >>> viewer = intershot.open("shot.zarr").intershot.view()
        >>> print(viewer.url)
        http://127.0.0.1:.../?viewer_token=...
        >>> viewer.close()
        """
        from intershot._viewer.served import Served  # Bokeh is slow to import
        from intershot._viewer.server import Server

        check_count(height, "height", 100)
        server = Server(Served(self._view(remedy="")), address or "127.0.0.1:0", warn)
        return Viewer(server, server.proxied_url(proxy) or server.url, height)
