@echo off
rem Runs `python -m agent` with these arguments, after setting up .venv if need be.
setlocal
call "%~dp0setup.cmd"
if %errorlevel% neq 0 exit /b %errorlevel%
set "AGENT_PROGRAM=%~0"
"%~dp0..\.venv\Scripts\python.exe" -m agent %*
exit /b %errorlevel%
