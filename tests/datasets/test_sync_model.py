"""Two people edit, pull and push at random; a model of dicts says what must come of it."""

import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_cefeval.errors import InputError
from tests.support.datasets import Person, WatchedStore, live_inputs


class Refused(Exception):
    pass


class Model:
    def __init__(self, content, gone):
        # Shared by both people: each case's last content, and the ids that are deleted.
        self.content, self.gone = content, gone
        self.files, self.synced = {}, {}

    def live(self):
        return {key: value for key, value in self.content.items() if key not in self.gone}

    def pull(self, force):
        live = self.live()
        removed = self.gone & self.synced.keys() & self.files.keys()
        for key in (live.keys() & self.files.keys()) | removed:
            if self.files[key] not in (self.synced.get(key), self.content[key]) and not force:
                raise Refused
        self.files = {k: v for k, v in self.files.items() if k not in removed} | live
        self.synced = live

    def push(self, force, restore, prune):
        writes = {}
        for key, value in self.files.items():
            theirs, base = self.content.get(key), self.synced.get(key)
            if key in self.gone:
                if not restore:
                    raise Refused
            elif theirs not in (None, value):
                if value == base:
                    continue
                if theirs != base and not force:
                    raise Refused
            writes[key] = value
        pruned = (self.live().keys() & self.synced.keys()) - self.files.keys() if prune else set()
        if any(self.content[key] != self.synced[key] for key in pruned) and not force:
            raise Refused
        self.content.update(writes)
        self.gone.difference_update(writes)
        self.gone.update(pruned)
        self.synced = {k: v for k, v in (self.synced | writes).items() if k not in pruned}


ids, rarely = st.sampled_from("abc"), st.sampled_from([False, False, True])
actions = st.one_of(
    st.tuples(st.just("write"), st.dictionaries(ids, st.sampled_from("xyz"), min_size=1)),
    st.tuples(st.just("remove"), ids),
    st.tuples(st.just("pull"), st.fixed_dictionaries({"force": rarely})),
    st.tuples(
        st.just("push"),
        st.fixed_dictionaries({"force": rarely, "restore": rarely, "prune": st.booleans()}),
    ),
)


def is_refused(action, flags, refusal):
    try:
        action(**flags)
    except refusal:
        return True
    return False


@settings(derandomize=True, database=None, deadline=None, max_examples=120)
@given(st.lists(st.tuples(st.integers(0, 1), actions), min_size=15, max_size=40))
def test_pull_and_push_agree_with_the_model(steps):
    with tempfile.TemporaryDirectory() as root:
        store, content, gone = WatchedStore(), {}, set()
        pairs = [(Person(Path(root, name), store), Model(content, gone)) for name in "01"]
        for person, _ in pairs:
            person.write_header().push()
        for who, (verb, argument) in steps:
            person, model = pairs[who]
            if verb == "write":
                person.write(**argument)
                model.files.update(argument)
            elif verb == "remove":
                if model.files.pop(argument, None):
                    person.remove(argument)
            else:
                assert is_refused(getattr(person, verb), argument, InputError) == is_refused(
                    getattr(model, verb), argument, Refused
                )
            assert (person.inputs(), live_inputs(store)) == (model.files, model.live())
