# A message of the user's own.
@0x89344b8beadce84e;

struct Note {
  rank @0 :Int32;
}
