def install_plugin(workspace, monkeypatch, code, *names):
    """Make the connectors with these names in `code` known to the commands that a test runs."""
    workspace.write("site/test_plugin.py", code)
    workspace.write("site/test_plugin-1.dist-info/METADATA", "Name: test_plugin\nVersion: 1\n")
    entry_points = "".join(f"{name} = test_plugin:{name}\n" for name in names)
    workspace.write(
        "site/test_plugin-1.dist-info/entry_points.txt", f"[tailrace.connectors]\n{entry_points}"
    )
    monkeypatch.setenv("PYTHONPATH", str(workspace / "site"))
