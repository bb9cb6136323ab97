// The functions that a new glibc would bind to a version newer than 2.17. Only their names count.
void pthread_key_create(void) {}
void pthread_setspecific(void) {}

// Left without a version, so that a weak reference to it can be null in a glibc before 2.35.
void _dl_find_object(void) {}
