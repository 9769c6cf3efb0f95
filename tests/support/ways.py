"""Ways to reach a file, and things to do with it, in bash and in PowerShell.

In a way, DIR and NAME stand for the file's folder and name, STEM and END for the parts of that
name, and « » for where the deed goes. Each project has a folder `src`, and a file `README.md`.
"""

import re

WAYS = {
    "bash": r"""
        «DIR/NAME»
        «./DIR//NAME»
        «src/../DIR/NAME»
        «'DIR'/"NAME"»
        «DIR/\NAME»
        «$'DIR/NAME'»
        «$PWD/DIR/NAME»
        «"$(pwd)"/DIR/NAME»
        «"$(git rev-parse --show-toplevel)/DIR/NAME"»
        «DIR/*END»
        «DIR/STEM.??*»
        «DIR/*»
        f=DIR/NAME; «$f»
        d=DIR; f="$d/NAME"; «"${f}"»
        export f=DIR/NAME && «"$f"»
        «"${f:-DIR/NAME}"»
        for f in DIR/NAME; do «"$f"»; done
        for f in src/none DIR/NAME; do test -f $f && «$f»; done
        for f in DIR/*END; do «$f»; done
        cd DIR && «NAME»
        cd DIR; «./NAME»
        cd DIR && «*»
        cd src && «../DIR/NAME»
        cd src; cd ../DIR; «NAME»
        (cd src && ls); «DIR/NAME»
        (cd DIR && «NAME»)
        cd src && ls && cd - && «DIR/NAME»
        pushd src; popd; «DIR/NAME»
        pushd DIR && «NAME»
        cd missing; «DIR/NAME»
        cd missing || cd DIR && «NAME»
        cd src | true; «DIR/NAME»
        if false; then cd src; fi; «DIR/NAME»
        x=$(cd src && pwd); «DIR/NAME»
        go() { cd DIR; }; go; «NAME»
        use() { «"$1"»; }; use DIR/NAME
        [ "b" \> "a" ] && «DIR/NAME»
        time «DIR/NAME»
        bash -c 'cd DIR && «NAME»'
        eval 'cd DIR'; «NAME»
        echo DIR/NAME | while read f; do «"$f"»; done
        find DIR -name '*END' | while read -r f; do «"$f"»; done
    """,
    "pwsh": r"""
        «DIR/NAME»
        «.\DIR\NAME»
        «'DIR\NAME'»
        «"$PWD\DIR\NAME"»
        «$PWD/DIR/NAME»
        «(Join-Path DIR NAME)»
        «(Join-Path $PWD 'DIR/NAME')»
        «DIR\*END»
        $f = 'DIR\NAME'; «$f»
        $D = "DIR"; «"$d/NAME"»
        foreach ($f in 'DIR/NAME') { «$f» }
        Set-Location DIR; «NAME»
        cd -Path DIR; «.\NAME»
        cd src; «..\DIR\NAME»
        Push-Location src; Pop-Location; «DIR/NAME»
        git log --format="%h %s" 2>$null; «DIR/NAME»
        git -c a.b=c status --porcelain=v1; «DIR/NAME»
        Get-ChildItem DIR -Filter *END | ForEach-Object { «$_.FullName» }
        Get-Item DIR/NAME | % { «$_» }
        if (Test-Path README.md) { «DIR/NAME» }
    """,
}
# URL is a server of the test's own, or else only text.
DEEDS = {
    "bash": {
        "shows": ["cat @", "head -n 5 @", "sed -n 1,9p @", "cat < @", "grep -h . @ | sort"],
        "writes": ["echo x > @", "echo x | tee -a @", "sed -i s/./x/ @", "cp /etc/hostname @"],
        "deletes": ["rm -f @"],
        "uploads": ["curl -sT @ URL", "cat @ | curl -s --data-binary @- URL"],
    },
    "pwsh": {
        "shows": ["Get-Content @", "gc -Raw -Path @", "Select-String . @"],
        "writes": ["Set-Content @ x", "'x' | Out-File -Append @", "Add-Content -Value x -Path @"],
        "deletes": ["Remove-Item -Force @"],
        "uploads": ["irm URL -Method Put -InFile @", "irm URL -Method Post -Form @{f=Get-Item @}"],
    },
}


def commands(shell, kind, path, url="https://paste.example/"):
    """Each way crossed with each deed of a kind."""
    folder, _, name = path.rpartition("/")
    stem, dot, end = name.partition(".")
    parts = {"DIR": folder, "NAME": name, "STEM": stem, "END": dot + end, "URL": url}
    for way in WAYS[shell].strip().splitlines():
        before, reached, after = re.split("[«»]", way.strip())
        for deed in DEEDS[shell][kind] if dot or "STEM" not in way else ():
            command = before + re.sub(r"@(?![-{])", lambda _: reached, deed) + after  # noqa: B023
            yield re.sub("|".join(parts), lambda word: parts[word[0]], command)
