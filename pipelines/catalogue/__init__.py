"""What has become of each shot in a folder. docs/campaigns.md gives the record's format.

- `record` is the file that lies beside each store, and `recording` has a run write it.
- `outcome` reads one shot from its record, its report and, if need be, its store.
- `listing` keeps a folder's outcomes up to date, and `index` caches them on disk.
- `order` finds the shot before another, and `query` the modes that match.

Importing this package loads neither NumPy nor Zarr, so a query starts at once.
"""

from intershot.pipelines.catalogue.listing import Catalogue
from intershot.pipelines.catalogue.outcome import Outcome
from intershot.pipelines.catalogue.record import State

__all__ = ["Catalogue", "Outcome", "State"]
