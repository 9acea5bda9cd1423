package main

import "sync"

// A pool runs jobs on a bounded number of goroutines, made on demand and reused. It has one
// submitter.
type pool struct {
	jobs      chan func()
	unstarted uint64
	workers   sync.WaitGroup
}

func newPool(capacity uint64) *pool {
	return &pool{jobs: make(chan func()), unstarted: capacity}
}

// submit gives the job to an idle worker, else to a new one, else waits for one to be idle.
func (p *pool) submit(job func()) {
	if p.unstarted == 0 {
		p.jobs <- job
		return
	}
	select {
	case p.jobs <- job:
	default:
		p.unstarted--
		p.workers.Add(1)
		go p.work(job)
	}
}

func (p *pool) work(first func()) {
	defer p.workers.Done()
	first()
	for job := range p.jobs {
		job()
	}
}

// close waits for every job.
func (p *pool) close() {
	close(p.jobs)
	p.workers.Wait()
}
