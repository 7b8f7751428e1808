import pytest

from marginkit.runtime import memory


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/pod/container",
            {
                "pod/container/memory.max": "max",
                "pod/memory.max": "1000",
                "pod/memory.current": "700",
                "pod/memory.stat": "anon 500\ninactive_file 200\n",
            },
        ),
        (
            "5:cpu,cpuacct:/\n4:memory:/docker/not-mounted",
            {
                "memory/memory.limit_in_bytes": "1000",
                "memory/memory.usage_in_bytes": "700",
                "memory/memory.stat": "inactive_file 0\ntotal_inactive_file 200\n",
            },
        ),
    ],
)
def test_a_cgroup_limit_bounds_the_available_memory(tmp_path, monkeypatch, membership, files):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(memory, "_CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    assert memory.get_available_memory() == 500
