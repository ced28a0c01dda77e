import pytest
import yaml


@pytest.fixture
def explain(cli, tmp_path):
    """Takes a file's text or bytes, or a list of objects."""

    def call(content, *flags):
        content = yaml.safe_dump_all(content, sort_keys=False) if isinstance(content, list) else content
        (tmp_path / "job.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
        return cli("explain", "-f", tmp_path / "job.yaml", *flags)

    return call
