@echo off
rem Runs a script on any Python. The launcher comes first, since `python` may only open the Store.
setlocal
set "RUNNER=python"
py -3 -c "" >nul 2>nul
if %errorlevel% equ 0 set "RUNNER=py"
if defined PYTHON set "RUNNER=%PYTHON%"
"%RUNNER%" %*
exit /b %errorlevel%
