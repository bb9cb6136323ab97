#!/bin/bash
# needs: swi-prolog-core
# Threads that assert, retract and table, on stacks that grow by realloc.
source "$(dirname "$0")/../workload.bash"

cat >work.pl <<'PL'
:- dynamic fact/3.
:- table fib/2.
fib(N, N) :- N < 2.
fib(N, F) :- N >= 2, A is N - 1, B is N - 2, fib(A, X), fib(B, Y), F is X + Y.

work(Id, Sum-Fib) :-
    forall(between(1, 60000, I), (atom_concat(key, I, Key), assertz(fact(Id, I, Key)))),
    forall((between(1, 60000, I), I mod 3 =:= 0), retract(fact(Id, I, _))),
    findall(Length, (fact(Id, _, Key), atom_length(Key, Length)), Lengths),
    sum_list(Lengths, Sum),
    fib(3000, F), Fib is F mod 1000003.

main :- concurrent(3, [work(a, A), work(b, B), work(c, C)], []), print([A, B, C]), nl.
PL
$WRAP swipl -f none -q -g main -t halt work.pl
