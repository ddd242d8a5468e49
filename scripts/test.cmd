@echo off
rem Lint, import rules, types and tests. Arguments go to pytest.
call "%~dp0any_python.cmd" "%~dp0run_checks.py" %*
