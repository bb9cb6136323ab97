#!/bin/bash
# soak needs: guile-3.0
# Scheme on the Boehm collector, which stops threads and scans memory too: bignums and threads.
source "$(dirname "$0")/../workload.bash"

cat >work.scm <<'SCM'
(use-modules (ice-9 threads) (ice-9 regex) (srfi srfi-1))
(define (work n)
  (let ((table (make-hash-table)))
    (do ((i 0 (+ i 1))) ((= i 6000))
      (hash-set! table (match:substring (string-match "[1-7]+" (number->string (+ n (expt 7 (modulo i 300)) (* 10 i) 1/3))))
                 (iota (modulo i 50))))
    (hash-fold (lambda (key value sum) (+ sum (string-length key) (fold + 0 value))) 0 table)))
(write (map join-thread (map (lambda (n) (call-with-new-thread (lambda () (work n)))) '(1 2 3))))
SCM
$WRAP guile-3.0 --no-auto-compile work.scm
