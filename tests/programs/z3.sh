#!/bin/bash
# needs: z3
# Solves long bit-vector and integer chains and factors a number; z3 tags its pointers.
source "$(dirname "$0")/../workload.bash"

{
  echo '(declare-const x0 (_ BitVec 32))'
  for i in {1..400}; do
    echo "(declare-const x$i (_ BitVec 32)) (assert (= x$i (bvadd (bvxor x$((i - 1)) (_ bv$i 32)) (_ bv7919 32))))"
  done
  echo '(assert (bvult x400 #x00000001)) (check-sat) (get-value (x0)) (reset)'
  echo '(declare-const n0 Int) (assert (>= n0 0))'
  for i in {1..300}; do
    echo "(declare-const n$i Int) (assert (or (= n$i (+ n$((i - 1)) 1)) (> n$i (+ n$((i - 1)) $i))))"
  done
  echo '(assert (<= n300 300)) (check-sat) (get-value (n150)) (reset)'
  echo '(declare-const a (_ BitVec 32)) (declare-const b (_ BitVec 32))'
  echo '(assert (and (bvult #x00000001 a) (bvult a b) (bvult b #x00010000) (= (bvmul a b) (_ bv100160063 32))))'
  echo '(check-sat) (get-value (a b))'
} >work.smt2
$WRAP z3 work.smt2
