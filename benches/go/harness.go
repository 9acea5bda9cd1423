package main

// The Go counterparts of the items with the same names in harness/src.

import (
	"fmt"
	"os"
	"syscall"
	"time"
)

type params struct{ size, operations uint64 }

type sample struct{ quantity, checksum uint64 }

func since(start time.Time, checksum uint64) sample {
	return sample{uint64(time.Since(start)), checksum}
}

func processorNanoseconds() uint64 {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		panic(err)
	}
	return uint64(usage.Utime.Nano() + usage.Stime.Nano())
}

func residentBytes() uint64 {
	var mappedPages, residentPages uint64
	statm, err := os.ReadFile("/proc/self/statm")
	if err == nil {
		_, err = fmt.Sscan(string(statm), &mappedPages, &residentPages)
	}
	if err != nil {
		panic(err)
	}
	return residentPages * uint64(os.Getpagesize())
}

func drawBelow(state *uint64, bound uint64) uint64 {
	*state = *state*6364136223846793005 + 1442695040888963407
	return (*state >> 32) * bound >> 32
}

type timeouts struct{ state uint64 }

func (t *timeouts) draw() time.Duration {
	return time.Duration(60_000_000+drawBelow(&t.state, 100_000_000)) * time.Microsecond
}

type naps struct{ state uint64 }

func (n *naps) draw() time.Duration {
	return time.Duration(1+drawBelow(&n.state, 50)) * time.Millisecond
}

//go:noinline
func touchStack() {
	var area [100 << 10]byte
	fill(area[:])
}

//go:noinline
func fill(area []byte) {
	for i := range area {
		area[i] = 1
	}
}
