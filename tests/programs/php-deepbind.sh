#!/bin/bash
# needs: php-cli
# PHP loads extensions with RTLD_DEEPBIND, so their free() binds to glibc and not to a preloaded allocator.
source "$(dirname "$0")/../workload.bash"

$WRAP php -n -d extension=pdo -d extension=ctype -r 'echo implode(",", get_class_methods("PDO")), "\n";' | sha256sum
