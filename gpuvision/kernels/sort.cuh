// A stable sort of a table's rows by their keys: a merge sort in which every row finds its own place.
//
//   sorted lists    1 4 7 | 2 4 9 | 3 4 5      the middle 4 comes after 1 and 4 of the list before,
//   merged          1 2 3 4 4 4 5 7 9          2 of its own, and 3 of the list after: its place is 4
//
// No thread waits for another within a pass, so a pass is one step of a block or one launch of the grid.
// Each makes the lists `ways` times as long, whatever the keys' range.

// `lists` and `merged` hold row numbers. Lists of one row need no array.
// Merges each `ways` neighbouring lists, of `length` rows in the order of their keys, into one.
template <class Keys, class Rows>
__device__ void merge_lists(Keys keys, int count, int length, int ways, Rows lists, Rows merged) {
  auto row_at = [&](int k) -> int { return length == 1 ? k : lists[k]; };
  for (int k = first_row(); k < count; k += element_stride()) {
    const int row = row_at(k), own = k / length, first_list = own - own % ways;
    const int end_list = min(first_list + ways, (count - 1) / length + 1);
    const auto key = keys[row];
    int place = first_list * length + k % length;
    for (int list = first_list; list < end_list; list++) {
      if (list == own) continue;
      auto comes_first = [&](int other) { return list < own ? keys[row_at(other)] <= key : keys[row_at(other)] < key; };
      const int first = list * length;
      int low = first, high = first + min(length, count - first);
      // Regions' runs come nearly in order, so a list's near end mostly settles it. Otherwise, bisect.
      for (int probe = list < own ? high - 1 : low; low < high; probe = low + (high - low) / 2) {
        if (comes_first(probe)) low = probe + 1;
        else high = probe;
      }
      place += low - first;
    }
    merged[place] = row;
  }
}
