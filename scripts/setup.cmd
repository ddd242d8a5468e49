@echo off
rem Makes .venv if it is missing, stale or broken. Usage: scripts\setup [EXTRA]
call "%~dp0any_python.cmd" "%~dp0make_venv.py" %*
