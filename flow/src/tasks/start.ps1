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
    # From 7.4 on a program that fails stops the script, so a code that is left over is one that the script has handled.
    if ($? -and [version]"$($PSVersionTable.PSVersion.Major).$($PSVersionTable.PSVersion.Minor)" -ge '7.4') { exit 0 }
} catch {
    $message = $_.Exception.Message -replace '\s+', ' '
    [Console]::Error.WriteLine("line $($_.InvocationInfo.ScriptLineNumber): $message")
    exit 1
}
exit $LASTEXITCODE
