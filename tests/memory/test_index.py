from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from algochat import Identity
from algochat.agent.memory import index
from algochat.store.database import Database

items = st.text("abc", max_size=5).map(str.encode)


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    db = Database(tmp_path_factory.mktemp("index"), Identity.generate(), bytes(32), 1)
    with closing(db), pytest.MonkeyPatch.context() as patch:
        patch.setattr(index, "PAGE_ITEMS", 3)
        yield db


@settings(max_examples=60)
@given(st.lists(st.dictionaries(items, st.booleans(), max_size=60), max_size=8), items, items)
def test_it_behaves_as_a_sorted_set_and_gives_its_pages_back(db, batches, prefix, start):
    tree, model = index.Index(db, root=1), {}
    with db.transaction():
        for batch in batches:
            tree.update(batch)
            model |= batch
            held = sorted(item for item in model if model[item])
            assert list(tree.scan(b"")) == held
            wanted = [item for item in held if item.startswith(prefix) and item >= start]
            assert list(tree.scan(prefix, start)) == wanted
        tree.update(dict.fromkeys(model, False))
    assert db.value("SELECT count(*) FROM memory_pages") == 2
