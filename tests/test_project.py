"""Which folders are one project, with repositories that the real git has made."""

import subprocess

import pytest

from tests.support import product
from tests.support.git import git, repository
from tests.support.product import Config, project_name

LOCAL = {"local_only": True}


@pytest.fixture(scope="module")
def top(tmp_path_factory):
    top = tmp_path_factory.mktemp("projects").resolve()
    shop, library = repository(top / "clients/shop"), repository(top / "library")
    git(shop, "submodule", "add", library, "vendor/library")
    git(shop, "commit", "-m", "submodule")
    for name in "hotfix", "moving", "clients/shop/.worktrees/inner":
        git(shop, "worktree", "add", top / name)
    git(top / "hotfix", "submodule", "update", "--init")
    git(shop / "vendor/library", "worktree", "add", top / "library-fix")
    (top / "moving").rename(top / "moved")  # so git's record of it is stale
    git(top, "clone", "--bare", library, "bare.git")
    for name in "one", "two":
        git(top / "bare.git", "worktree", "add", top / name)
    repository(top / "apart", "--separate-git-dir", top / "apart.git")
    git(top / "apart", "worktree", "add", top / "apart-fix")
    for name in "clients/shop/api", "hotfix/api", "hotfix/web", "clients/shop2", "forged":
        (top / name).mkdir()
    (top / "forged/.git").write_text(f"gitdir: {shop}/.git/worktrees/hotfix")
    (top / "link").symlink_to(shop)
    return top


def bound(top, entries, folder):
    projects = {str(top / name): settings for name, settings in entries.items()}
    general = Config.model_validate({"projects": projects})
    config = product.bound(general, product.entries_for(general, top / folder))
    found = {"profile": config.tools.profile, "models": config.models.allow}
    changed = {name: value for name, value in found.items() if value not in ("standard", ["*"])}
    return changed | (LOCAL if config.privacy.local_only else {})


@pytest.mark.parametrize(
    ("entry", "folder", "applies"),
    [
        ("clients/shop", "clients/shop", True),
        ("clients/shop", "clients/shop/api", True),
        ("clients/shop", "clients/shop2", False),
        ("clients/shop", "library", False),
        ("clients/shop", "hotfix", True),
        ("clients/shop", "hotfix/api", True),
        ("clients/shop", "hotfix/vendor/library", True),
        ("clients/shop", "library-fix", True),
        ("clients/shop", "moved", True),
        ("clients/shop", "link/api", True),
        ("link", "hotfix", True),
        ("clients", "hotfix", True),
        ("hotfix", "clients/shop", True),
        ("hotfix", "clients/shop/.worktrees/inner", True),
        ("moved", "hotfix", True),
        ("clients/shop/api", "hotfix/api", True),
        ("clients/shop/api", "hotfix/web", False),
        ("one", "two", True),
        ("bare.git", "two", True),
        ("apart", "apart-fix", True),
        ("gone", "hotfix", False),
    ],
)
def test_where_an_entry_applies(top, entry, folder, applies):
    assert bound(top, {entry: LOCAL}, folder) == (LOCAL if applies else {})


ALL_THREE = {"local_only": True, "profile": "plan", "models": ["own/*"]}
OFF = {"local_only": False}


@pytest.mark.parametrize(
    ("entries", "folder", "expected"),
    [
        ({"clients/shop": ALL_THREE}, "hotfix", ALL_THREE),
        ({"clients/shop": ALL_THREE}, "forged", ALL_THREE),
        ({"forged/..": ALL_THREE, "clients/shop": {"models": ["*"]}}, "forged", ALL_THREE),
        ({"clients": LOCAL, "clients/shop": OFF}, "clients/shop/api", {}),
        ({".": OFF, "clients/shop": LOCAL}, "hotfix", LOCAL),
        ({".": LOCAL, "clients/shop": OFF}, "hotfix", LOCAL),
        ({"clients/shop": LOCAL, "hotfix": OFF}, "hotfix", {}),
        ({"clients/shop": LOCAL, "hotfix": OFF}, "clients/shop", LOCAL),
    ],
)
def test_which_entry_wins(top, entries, folder, expected):
    assert bound(top, entries, folder) == expected


def test_a_second_spelling_that_only_the_disk_knows(top, request):
    """A mount stands for a disk that ignores letter case: two paths, one folder, and no link."""
    if not request.config.isolated:
        pytest.skip("needs a mount namespace")
    (other := top / "clients/SHOP").mkdir()
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    subprocess.run(["mount", "--bind", top / "clients/shop", other], check=True)
    try:
        assert bound(top, {"clients/SHOP": LOCAL}, "clients/shop/api") == LOCAL
        assert bound(top, {"clients/SHOP/api": LOCAL}, "hotfix/api") == LOCAL
    finally:
        subprocess.run(["umount", other], check=True)


@pytest.mark.parametrize(
    ("folder", "name"),
    [
        ("clients/shop/api", "shop"),
        ("hotfix/api", "shop"),
        ("hotfix/vendor/library", "library"),
        ("two", "bare"),
        ("clients/shop2", "shop2"),
    ],
)
def test_its_name(top, folder, name):
    assert project_name(top / folder) == name
