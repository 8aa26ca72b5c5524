package main

import "github.com/redlock/redlock/internal/sim/exact"

func editsOf(string) ([]exact.Edit, error) { return nil, nil }
func plantBreaks(settings) error           { return nil }
