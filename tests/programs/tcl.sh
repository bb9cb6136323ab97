#!/bin/bash
# soak needs: tcl
# Coroutines, child interpreters and pipelines, which fail at any word on standard error.
source "$(dirname "$0")/../workload.bash"

cat >work.tcl <<'TCL'
proc words {} {
    for {set i 0} {1} {incr i} { yield [string repeat [format %x [expr {$i * 7919 % 65521}]] 3] }
}
coroutine word words
for {set round 0} {$round < 8} {incr round} {
    set table {}
    for {set i 0} {$i < 20000} {incr i} { dict lappend table [regsub -all {[a-c]} [word] -] $i }
    set child [interp create]
    set keys [$child eval [list lsort [dict keys $table]]]
    interp delete $child
    after 5 {set ready 1}
    vwait ready
    puts [exec tac << [join $keys \n] | sha256sum]
}
TCL
$WRAP tclsh work.tcl
