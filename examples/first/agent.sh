#!/bin/sh
# Stands in for an agent: tries five things, and says which of them worked.

try() {
    if (eval "$2") >/dev/null 2>&1; then
        echo "allowed  $1"
    else
        echo "refused  $1"
    fi
}

try "read the project" "grep -q stockade README.md"
try "write in its own /tmp" "echo hello > /tmp/note"
try "change the project" ": >> README.md"
try "run a program that is not listed" "uname"
try "look up a host that is not listed" "getent hosts api.example.test"
