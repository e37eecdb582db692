"""Checkpoints with many splits, whose pages are stored apart and shared."""

import contextlib

import pytest

from tailrace.controller.checkpoints import manifests
from tailrace.controller.checkpoints.storage import CheckpointStorage
from tailrace.controller.protocol.records import Record, Settings
from tailrace.controller.store.database import Database
from tailrace.controller.store.pipelines import PipelineStore
from tailrace.controller.store.rows import Checkpoint
from tailrace.dataflow.errors import DamagedCheckpointError, TailraceError
from tailrace.dataflow.storage.folder import Folder
from tailrace.protos.checkpoint_pb2 import Manifest, Snapshot, SourceSnapshot, SplitState
from tailrace.protos.plan_pb2 import Plan


def part(label, count=2048, position=b"here", watermark_us=None):
    splits = [SplitState(id=f"{label}-{n}.json#0", position=position) for n in range(count)]
    return SourceSnapshot(state_name="files", splits=splits, watermark_us=watermark_us)


class Pipeline:
    def __init__(self, database, folder):
        self.folder = folder
        self.store = PipelineStore(database, "0123")
        self.store.create("job", Record(Settings(Plan())), is_served=True)
        self.attempt = self.store.begin_attempt().attempt
        self.archive = self.new_archive()

    def new_archive(self):
        return CheckpointStorage(self.store, lambda url: Folder(str(self.folder)))

    def write(self, *parts, lineage="a"):
        manifest = Manifest(
            checkpoint=self.store.take_number(self.attempt),
            attempt=self.attempt,
            lineage=lineage,
            snapshot=Snapshot(sources=parts),
        )
        self.archive.write(None, manifest)
        return manifest

    def complete(self, manifest):
        checkpoint = Checkpoint.of(manifest, None, 0)
        self.store.mark_complete(checkpoint)
        return checkpoint

    def checkpoint(self, *parts, **named):
        return self.complete(self.write(*parts, **named))

    def parts_of(self, checkpoint):
        return list(self.new_archive().read(checkpoint).snapshot.sources)

    @property
    def pages(self):
        return sorted(self.folder.glob("*/state/*"))


@pytest.fixture
def pipeline(tmp_path):
    with contextlib.closing(Database(tmp_path / "metadata.db")) as database:
        yield Pipeline(database, tmp_path / "job")


def test_a_manifest_comes_back_whole_from_a_small_file(pipeline):
    parts = [part("a", watermark_us=5), part("few", 3), part("long", 1, b"x" * 100_000), part("b")]
    written = pipeline.write(*parts)
    assert list(written.snapshot.sources) == parts
    assert pipeline.new_archive().read(pipeline.complete(written)) == written
    (file,) = pipeline.folder.glob("a/manifests/*")
    assert (file.stat().st_size < 500, len(pipeline.pages)) == (True, 3)


def test_only_a_page_that_changed_is_written_again_even_after_a_restart(pipeline):
    pipeline.checkpoint(part("a", watermark_us=1), part("b"))
    first = set(pipeline.pages)
    pipeline.archive = pipeline.new_archive()
    parts = [part("a", watermark_us=2), part("b", position=b"further")]
    latest = pipeline.checkpoint(*parts)
    assert len(pipeline.pages) == 3
    pipeline.archive.clean_up(1)
    assert (len(pipeline.pages), len(first & set(pipeline.pages))) == (2, 1)
    assert pipeline.parts_of(latest) == parts


def test_a_savepoint_keeps_its_pages(pipeline):
    saved = pipeline.checkpoint(part("a"))
    pipeline.store.pin(saved.number, is_pinned=True)
    for label in "bc":
        pipeline.checkpoint(part(label))
        pipeline.archive.clean_up(1)
    assert (pipeline.parts_of(saved), len(pipeline.pages)) == ([part("a")], 2)


def test_a_page_that_clean_up_may_take_is_not_shared(pipeline):
    pipeline.checkpoint(part("older"))
    pipeline.write(part("aborted"))
    pipeline.checkpoint(part("latest"))
    parts = [part("older"), part("aborted"), part("latest")]
    under_way = pipeline.write(*parts)
    pipeline.archive.clean_up(1)
    assert pipeline.parts_of(pipeline.complete(under_way)) == parts
    assert len(pipeline.pages) == 3


def test_a_rewound_lineage_has_pages_of_its_own(pipeline):
    earlier = pipeline.checkpoint(part("a"))
    pipeline.archive.copy_state(earlier, None, "b")
    founding = pipeline.checkpoint(*pipeline.parts_of(earlier), lineage="b")
    pipeline.archive.clean_up(3)
    assert [page.parts[-3] for page in pipeline.pages] == ["b"]
    assert pipeline.parts_of(founding) == [part("a")]


@pytest.mark.parametrize("damage", ["missing", "empty", "altered", "swapped"])
def test_a_damaged_page_is_named(pipeline, damage):
    checkpoint = pipeline.checkpoint(part("a"), part("b"))
    page, other = pipeline.pages
    content = page.read_bytes()
    page.unlink()
    if damage != "missing":
        altered = content[:50] + bytes([content[50] ^ 1]) + content[51:]
        page.write_bytes({"empty": b"", "altered": altered, "swapped": other.read_bytes()}[damage])
    with pytest.raises(DamagedCheckpointError, match=page.name):
        pipeline.parts_of(checkpoint)


def test_a_release_that_knows_no_pages_refuses_only_manifests_that_have_some(pipeline, monkeypatch):
    small, large = pipeline.checkpoint(part("a", 3)), pipeline.checkpoint(part("a"))
    monkeypatch.setattr(manifests, "FORMAT_VERSION", 1)
    assert pipeline.parts_of(small) == [part("a", 3)]
    with pytest.raises(TailraceError, match="newer Tailrace"):
        pipeline.parts_of(large)
