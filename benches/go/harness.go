package main

// The Go counterparts of the items with the same names in harness/src.

import (
	"fmt"
	"os"
	"time"
)

type params struct{ size, operations uint64 }

type sample struct{ quantity, checksum uint64 }

func since(start time.Time, checksum uint64) sample {
	return sample{uint64(time.Since(start)), checksum}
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

type timeouts uint64

func (t *timeouts) draw() time.Duration {
	*t = *t*6364136223846793005 + 1442695040888963407
	return time.Duration(60_000_000+(*t>>32)*100_000_000>>32) * time.Microsecond
}
