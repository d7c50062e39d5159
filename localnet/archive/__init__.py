"""The whole chain in one SQLite file.

database   opens the file, and stores a block all at once or not at all
history    blocks and transactions, with the index that searches need
versions   accounts, assets and holdings, as they stood at any round
"""

from localnet.archive.database import Archive
from localnet.archive.history import Confirmed, Place, Role, Search
from localnet.archive.versions import AssetRow, Snapshot

__all__ = ["Archive", "AssetRow", "Confirmed", "Place", "Role", "Search", "Snapshot"]
