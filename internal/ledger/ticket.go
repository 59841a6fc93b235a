package ledger

// Ticket is a job's own entry. It is safe for concurrent use.
type Ticket struct {
	ownFile
	record Record
	// label is the name of its label, if it has one, and marks are held while it has a booking.
	label string
	marks markPlaces
}

// Join publishes a new entry, which lives until Release or the end of the process.
func (l *Ledger) Join(id string, record Record) (*Ticket, error) {
	t := &Ticket{ownFile: ownFile{ledger: l, id: id, suffix: entrySuffix}, record: record}
	if err := t.create(); err != nil {
		return nil, l.failure("write to", err)
	}
	return t, nil
}

func (t *Ticket) create() error {
	content, err := encode(t.record)
	if err == nil {
		err = t.ownFile.create(content)
	}
	if err != nil {
		return err
	}
	t.addLabel(labelFor(t.id, &t.record))
	if t.record.hasBooking() {
		t.mark()
	}
	return nil
}

// Update changes the published record.
func (t *Ticket) Update(change func(*Record)) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.file == nil {
		return nil
	}
	change(&t.record)
	if err := t.rewrite(); err != nil {
		return t.ledger.failure("write to", err)
	}
	return nil
}

// rewrite publishes the record. A booking is never marked unless the entry shows it, and never hidden by a label.
func (t *Ticket) rewrite() (err error) {
	if !t.record.hasBooking() {
		t.unmark()
	}
	label := labelFor(t.id, &t.record)
	if label != t.label {
		if err := t.dropLabel(); err != nil {
			return err
		}
		defer t.addLabel(label)
	}
	content, err := encode(t.record)
	if err != nil {
		return err
	}
	if t.size, err = write(t.file, t.size, content); err == nil && t.record.hasBooking() && t.marks == nil {
		t.mark()
	}
	return err
}

// Refresh shows that the job is awake. If its entry has been deleted, it puts
// it back and says so.
func (t *Ticket) Refresh() (rebuilt bool, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.file == nil {
		return false, nil
	}
	if t.inPlace() {
		t.Touch()
		return false, nil
	}
	if err := t.create(); err != nil {
		return false, t.ledger.failure("rebuild", err)
	}
	return true, nil
}

// Release ends the entry, noting the most that the job held on each GPU.
func (t *Ticket) Release(peaks map[string]int64) {
	// If this fails, dropping the lock still frees the booking.
	_ = t.Update(func(record *Record) {
		record.State = Ended
		record.Booked = append([]Share(nil), record.Booked...)
		for i, share := range record.Booked {
			record.Booked[i].Peak = peaks[share.UUID]
		}
	})
	t.mu.Lock()
	t.closeFiles()
	t.mu.Unlock()
	t.ledger.sweep()
}

// Vacate comes after Release, if the job is to join again. It returns the shares as they ended.
func (t *Ticket) Vacate() []Share {
	t.mu.Lock()
	defer t.mu.Unlock()
	_ = t.dropLabel() // if it stays, the marks still show the next booking
	return t.record.Booked
}

func (t *Ticket) closeFiles() {
	t.unmark()
	t.close()
}
