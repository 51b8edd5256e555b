//! Cuts the items of a gather into *regions*, which tasks share. A region stages each plane that it reads, so a cut moves
//! to where the plane changes, if that is near.

use std::ops::Range;

use crate::items::Items;
use crate::loops::Val;

/// A cut moves by at most a region's length over this.
const REACH: i64 = 4;

/// The items of one region, which are about `length`.
pub(super) fn items_of<'b>(items: &Items<'_, 'b>, region: Val<'b>, length: Val<'b>) -> Range<Val<'b>> {
    let (b, even) = (items.lowering.b, |region: Val<'b>| (region * length).min(items.count));
    if items.form.selectors.is_empty() {
        return even(region)..even(region + 1);
    }
    let (start, end, reach) = (b.cell(b.int(0)), b.cell(b.int(0)), items.planes().0.gt(1).select(length / REACH, 0));
    b.for_each(region..region + 2, |region| {
        start.set(end.get());
        end.set(nearest_change(items, even(region), reach));
    });
    start.get()..end.get()
}

/// The first item of a plane that is nearest to `cut`, or else that.
fn nearest_change<'b>(items: &Items<'_, 'b>, cut: Val<'b>, reach: Val<'b>) -> Val<'b> {
    let b = items.lowering.b;
    let steps = reach.min(cut).min(items.count - 1 - cut) * 2;
    let [step, found, own_offset, own_entry] = [b.int(0), cut, b.int(0), b.int(0)].map(|initial| b.cell(initial));
    let look = || {
        // The cut itself, the item before it, the one after, and so on.
        let (at, is_before) = (step.get(), (step.get() & 1).eq(1));
        let item = is_before.select(cut - (at + 1) / 2, cut + at / 2);
        items.enter(item);
        let (offset, entry) = (items.plane().0, items.entry());
        let differs = at.gt(0) & (offset.ne(own_offset.get()) | entry.ne(own_entry.get()));
        own_offset.set(offset);
        own_entry.set(entry);
        found.set(differs.select(is_before.select(item + 1, item), cut));
        step.set(differs.select(steps, at) + 1);
    };
    items.lowering.scoped(|| b.while_loop(|| steps.gt(0) & step.get().le(steps), look));
    found.get()
}
