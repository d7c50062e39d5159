from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from algochat import Identity
from algochat.agent.memory import index
from algochat.store.database import Database

terms = st.text("abc", max_size=3).map(str.encode)
items = st.tuples(terms | st.just(b"b"), st.integers(1, 40).map(lambda n: n << 20))


def flat(runs):
    return [(term, number) for term, numbers in runs for number in numbers]


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    db = Database(tmp_path_factory.mktemp("index"), Identity.generate(), bytes(32))
    with closing(db), pytest.MonkeyPatch.context() as patch:
        patch.setattr(index, "PAGE_BYTES", 45)
        yield db


@settings(max_examples=60)
@given(st.lists(st.dictionaries(items, st.booleans(), max_size=60), max_size=8), terms, terms)
def test_it_behaves_as_a_sorted_set_and_gives_its_pages_back(db, batches, prefix, start):
    tree, model = index.Index(db, root=1), {}
    with db.transaction():
        for batch in batches:
            tree.update(batch)
            model |= batch
            held = sorted(item for item in model if model[item])
            assert flat(tree.scan(b"")) == held
            wanted = [item for item in held if item[0].startswith(prefix) and item[0] >= start]
            assert flat(tree.scan(prefix, start)) == wanted
        tree.update(dict.fromkeys(model, False))
    assert db.value("SELECT count(*) FROM memory_pages") == 2
