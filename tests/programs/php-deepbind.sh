#!/bin/bash
# needs: php-cli
# PHP loads extensions with RTLD_DEEPBIND, so their free() binds to glibc and not to a preloaded allocator.
source "$(dirname "$0")/../workload.bash"

# The loop makes it last for many cycles.
# shellcheck disable=SC2016 # The variables are PHP's.
$WRAP php -n -d extension=pdo -d extension=ctype -r '
for ($i = 0; $i < 400000; $i++) $names = implode(",", get_class_methods("PDO"));
echo $names, "\n";' | sha256sum
