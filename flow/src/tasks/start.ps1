# Runs the script of a `powershell` task, which is beside this file.

$ErrorActionPreference = 'Stop'
$PSNativeCommandUseErrorActionPreference = $true
$ProgressPreference = 'SilentlyContinue'
$PSDefaultParameterValues['*:Encoding'] = 'utf8'
$OutputEncoding = [Console]::OutputEncoding = [Text.UTF8Encoding]::new($false)
Set-StrictMode -Version 2

$global:LASTEXITCODE = 0
try {
    & "$PSScriptRoot/script.ps1"
} catch {
    $message = $_.Exception.Message -replace '\s+', ' '
    [Console]::Error.WriteLine("line $($_.InvocationInfo.ScriptLineNumber): $message")
    exit 1
}
exit $LASTEXITCODE
